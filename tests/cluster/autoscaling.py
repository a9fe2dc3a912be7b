"""Becomes the head of a cluster on loopback that has no workers until they are needed.

It takes its configuration from Ray's `AutoscalingCluster`, whose own `start` and `shutdown` would end every
Ray process on the machine.
"""

import json
import os
import sys
from pathlib import Path

from ray.cluster_utils import AutoscalingCluster

port, folder = sys.argv[1:]
worker = {
    "resources": {"CPU": 1, "object_store_memory": 80_000_000},
    "node_config": {},
    "min_workers": 0,
    "max_workers": 2,
}
config = AutoscalingCluster({"CPU": 0}, {"worker": worker}, idle_timeout_minutes=0.1)._config
config["provider"]["gcs_address"] = f"127.0.0.1:{port}"
(path := Path(folder) / "cluster.json").write_text(json.dumps(config))
os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
ray = str(Path(sys.executable).with_name("ray"))
options = ["--num-cpus=0", "--include-dashboard=false", "--object-store-memory=80000000", f"--port={port}"]
os.execv(ray, [ray, "start", "--head", "--block", f"--autoscaling-config={path}", *options])
