"""Translate standard input through TF Serving. REST needs only Python; gRPC needs tensorflow-serving-api."""

import argparse
import itertools
import json
import sys
import urllib.error
import urllib.request

TIMEOUT_SECONDS = 120


def over_rest(address: str, model: str, inputs: dict[str, list[str]]) -> list[str]:
    body = json.dumps({"signature_name": "serving_default", "inputs": inputs}).encode()
    try:
        with urllib.request.urlopen(f"http://{address}/v1/models/{model}:predict", body, TIMEOUT_SECONDS) as answer:
            return json.load(answer)["outputs"]["translation"]
    except urllib.error.HTTPError as error:
        sys.exit(f"error: {address} answered {error.code}: {error.read().decode(errors='replace').strip()}")
    except OSError as error:
        sys.exit(f"error: no answer from {address}: {error}")


def over_grpc(address: str, model: str, inputs: dict[str, list[str]]) -> list[str]:
    import grpc
    import tensorflow as tf
    from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

    request = predict_pb2.PredictRequest(
        model_spec={"name": model, "signature_name": "serving_default"},
        inputs={name: tf.make_tensor_proto(values) for name, values in inputs.items()},
    )
    with grpc.insecure_channel(address) as channel:
        try:
            answer = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, TIMEOUT_SECONDS)
        except grpc.RpcError as error:
            sys.exit(f"error: {address}: {error.details()}")
    return [text.decode() for text in answer.outputs["translation"].string_val]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--rest", metavar="HOST:PORT", help="usually port 8501")
    where.add_argument("--grpc", metavar="HOST:PORT", help="usually port 8500")
    parser.add_argument("--model", default="xendec")
    parser.add_argument("--target_lang", metavar="CODE", help="for a multilingual model: fr, or a direction as de-fr")
    parser.add_argument("--batch_size", type=int, default=32, help="at most the server's max_batch_size")
    flags = parser.parse_args()
    lines = (raw.decode("utf-8-sig") for raw in sys.stdin.buffer)
    try:
        while batch := list(itertools.islice(lines, max(1, flags.batch_size))):
            inputs = {"text": batch} | ({"target_lang": [flags.target_lang] * len(batch)} if flags.target_lang else {})
            answers = (over_rest if flags.rest else over_grpc)(flags.rest or flags.grpc, flags.model, inputs)
            sys.stdout.buffer.write("".join(f"{text}\n" for text in answers).encode())
            sys.stdout.flush()
    except UnicodeDecodeError:
        sys.exit("error: the input is not UTF-8 text")


if __name__ == "__main__":
    main()
