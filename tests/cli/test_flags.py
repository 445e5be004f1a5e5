"""What a repeated flag does, in every command."""

from xendec_tf import cli


def parser():
    parser = cli.Parser("test", None)
    parser.add_translator()
    parser.add_argument("--fractions", type=float, nargs="+", default=[0.1])
    parser.add_argument("--steps", type=int, default=5)
    return parser


def test_a_list_flag_adds_to_its_list_but_not_to_its_default(capsys):
    shared = parser()
    flags = shared.parse_args(["--run_dir", "a", "b", "--fractions=2", "--run_dir=c", "--fractions", "3", "4"])
    assert list(map(str, flags.run_dir)) == ["a", "b", "c"] and flags.fractions == [2, 3, 4]
    assert shared.parse_args(["--run_dir=a", "--fractions=7"]).fractions == [7]
    assert capsys.readouterr().err == ""


def test_a_later_value_wins_and_the_earlier_is_named(capsys):
    assert parser().parse_args(["--run_dir=a", "--steps=5", "--steps=5", "--steps=9"]).steps == 9
    assert capsys.readouterr().err == "warning: --steps is given twice and takes one value: 9 replaces 5\n"
