"""A mock of TF Serving on loopback, built on its real protos. Runs the client and the warm-up against an export."""

import concurrent.futures
import http.server
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow.python.framework import kernels
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

export, tools, text = map(Path, sys.argv[1:])
found = {"core_ops": sorted({kernel.op for kernel in kernels.get_all_registered_kernels().kernel})}

import tensorflow_text  # noqa: E402, F401

model = tf.saved_model.load(str(export))


def predict(request):
    inputs = {name: tf.constant(tf.make_ndarray(tensor)) for name, tensor in request.inputs.items()}
    outputs = model.signatures[request.model_spec.signature_name](**inputs)
    return predict_pb2.PredictResponse(outputs={name: tf.make_tensor_proto(x.numpy()) for name, x in outputs.items()})


class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
    def Predict(self, request, context):
        assert request.model_spec.name == "xendec"
        return predict(request)


class Rest(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        assert self.path == "/v1/models/xendec:predict"
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        inputs = {name: tf.make_tensor_proto(values) for name, values in body["inputs"].items()}
        answer = predict(
            predict_pb2.PredictRequest(model_spec={"signature_name": body["signature_name"]}, inputs=inputs)
        )
        outputs = {name: tf.make_ndarray(tensor).tolist() for name, tensor in answer.outputs.items()}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"outputs": outputs}, default=bytes.decode).encode())


records = tf.data.TFRecordDataset(str(export / "assets.extra/tf_serving_warmup_requests"))
requests = [prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request for record in records]
found["warmed"] = [request.model_spec.signature_name for request in requests if predict(request).outputs]

grpc_server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), grpc_server)
grpc_port = grpc_server.add_insecure_port("127.0.0.1:0")
grpc_server.start()
rest_server = http.server.HTTPServer(("127.0.0.1", 0), Rest)
threading.Thread(target=rest_server.serve_forever, daemon=True).start()
for protocol, port in (("rest", rest_server.server_port), ("grpc", grpc_port)):
    line = [sys.executable, tools / "client.py", f"--{protocol}=127.0.0.1:{port}", "--batch_size=2"]
    direct = {**os.environ, "no_proxy": "127.0.0.1"}
    found[protocol] = subprocess.run(
        line, input=text.read_bytes(), stdout=subprocess.PIPE, check=True, env=direct
    ).stdout.decode()
grpc_server.stop(None)
print(json.dumps(found))
