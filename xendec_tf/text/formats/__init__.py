"""Pairs and monolingual text, in the files that users hold."""

from xendec_tf.text.formats.finding import LineFile, PairFile, find_lines, find_pairs

__all__ = ["LineFile", "PairFile", "find_lines", "find_pairs"]
