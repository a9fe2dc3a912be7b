# A search as a KubeRay job. Build the image from rayproject/ray:2.61.0-py311-gpu with autoctr installed,
# put AWS credentials in the secret `autoctr-s3`, then: kubectl apply -f trainers/examples/kuberay-job.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: autoctr-clicks
spec:
  entrypoint: >-
    autoctr search s3://YOUR-BUCKET/clicks --budget 50 --trainer gpu
    --address auto --storage s3://YOUR-BUCKET/searches
  # A retry repeats the command on a new cluster, and so resumes the search from its storage.
  backoffLimit: 3
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # The driver has the head to itself.
      template:
        spec:
          containers:
            - name: head
              image: YOUR-REGISTRY/autoctr:0.1.0
              envFrom: &credentials
                - secretRef: {name: autoctr-s3}
              env:
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                # Without a server, MLflow's runs end with the pod; `autoctr resume` rebuilds them anywhere.
                - {name: MLFLOW_TRACKING_URI, value: "http://YOUR-MLFLOW-SERVER:5000"}
              resources:
                limits: {cpu: 4, memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        template:
          spec:
            containers:
              - name: worker
                image: YOUR-REGISTRY/autoctr:0.1.0
                envFrom: *credentials
                resources:
                  limits: {cpu: 8, memory: 48Gi, nvidia.com/gpu: 1}
