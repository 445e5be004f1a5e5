# For Kubeflow's training operator, which sets TF_CONFIG. Needs the image of tools/Dockerfile where the cluster can
# pull it, and a ReadWriteMany claim named xendec-shared.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: xendec-enfr-big
spec:
  successPolicy: AllWorkers
  runPolicy:
    backoffLimit: 100
  tfReplicaSpecs:
    Worker:
      replicas: 4
      # When one worker goes, the others exit too. All start again, and resume.
      restartPolicy: OnFailure
      template:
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
