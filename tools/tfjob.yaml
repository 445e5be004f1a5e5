# For version 1 of Kubeflow's Training Operator (1.9 is its last line), which sets TF_CONFIG. Kubeflow Trainer 2 has no
# TFJob. Needs the image of tools/Dockerfile where the cluster can pull it, and a ReadWriteMany claim named xendec-shared.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: xendec-enfr-big
spec:
  successPolicy: AllWorkers
  runPolicy:
    # The operator adds up the restarts of all pods, and one fault restarts them all. So this is 100 times `replicas`.
    backoffLimit: 400
  tfReplicaSpecs:
    Worker:
      replicas: 4
      # When one worker goes, the others exit too. All start again, and resume.
      restartPolicy: OnFailure
      template:
        metadata:
          # Istio's proxy would answer on a dead worker's port, and keep the pod running after training ends.
          labels:
            sidecar.istio.io/inject: "false"
          annotations:
            sidecar.istio.io/inject: "false"
        spec:
          terminationGracePeriodSeconds: 300  # one update and one save
          containers:
            - name: tensorflow
              image: xendec_tf
              args: ["--gin_file=gin/enfr_big.gin"]
              ports:
                - name: tfjob-port
                  containerPort: 2222
              resources:
                limits:
                  nvidia.com/gpu: 8
              volumeMounts:
                - name: shared
                  mountPath: /shared
                - name: memory  # for NCCL
                  mountPath: /dev/shm
          volumes:
            - name: shared
              persistentVolumeClaim:
                claimName: xendec-shared
            - name: memory
              emptyDir:
                medium: Memory
