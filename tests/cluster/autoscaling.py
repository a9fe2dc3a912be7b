"""Becomes the head of a cluster on loopback that has no workers until they are needed.

It uses the autoscaler and the fake nodes of Ray's `AutoscalingCluster`. That class itself needs a file that
Ray's wheel lacks, and its `start` and `shutdown` would end every Ray process on the machine.
"""

import json
import os
import sys
from pathlib import Path

port, folder = sys.argv[1:]
worker = {"resources": {"CPU": 1, "object_store_memory": 80_000_000}, "min_workers": 0, "max_workers": 2}
fake_nodes = {"type": "fake_multinode", "use_node_id_as_ip": True, "gcs_address": f"127.0.0.1:{port}"}
lists = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
config = {
    "cluster_name": "test",
    "max_workers": 2,
    "idle_timeout_minutes": 0.1,
    "upscaling_speed": 1.0,
    "provider": fake_nodes | {"disable_node_updaters": True, "disable_launch_config_check": True},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "worker": worker | {"node_config": {}},
    },
    "auth": {},
    "docker": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{name}_commands": [] for name in lists},
}
(path := Path(folder) / "cluster.json").write_text(json.dumps(config))
os.environ.update(RAY_FAKE_CLUSTER="1", AUTOSCALER_UPDATE_INTERVAL_S="1")
ray = str(Path(sys.executable).with_name("ray"))
options = ["--num-cpus=0", "--include-dashboard=false", "--object-store-memory=80000000", f"--port={port}"]
os.execv(ray, [ray, "start", "--head", "--block", f"--autoscaling-config={path}", *options])
