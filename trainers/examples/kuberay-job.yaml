# A search as a KubeRay job. Build the image from rayproject/ray:2.61.0-py311-gpu with autoctr installed,
# bind a role that may use the bucket to the service account `autoctr`, and then:
#   kubectl apply -f trainers/examples/kuberay-job.yaml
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
    enableInTreeAutoscaling: true
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams:
        num-cpus: "0"  # The driver has the head to itself.
      template:
        spec:
          serviceAccountName: autoctr
          containers:
            - name: head
              image: YOUR-REGISTRY/autoctr:0.1.0
              env:
                # Lets autoctr take S3 credentials from the pod's or the instance's role.
                - &role {name: AWS_EC2_METADATA_DISABLED, value: "false"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                # Without a server, MLflow's runs end with the pod; `autoctr resume` rebuilds them anywhere.
                - {name: MLFLOW_TRACKING_URI, value: "http://YOUR-MLFLOW-SERVER:5000"}
              resources:
                limits: {cpu: 4, memory: 32Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: autoctr
            containers:
              - name: worker
                image: YOUR-REGISTRY/autoctr:0.1.0
                env: [*role]
                resources:
                  limits: {cpu: 8, memory: 48Gi, nvidia.com/gpu: 1}
