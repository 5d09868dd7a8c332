"""Builds the Kubernetes manifests with kustomize, and looks up their resources and pod templates."""

import gzip
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
import yaml

CHECKOUT = Path(__file__).parents[2]
KUSTOMIZATIONS = ("job", "nightly", "rayjob", "argo")


def find_program(name):
    """Return the path of `name` in `SANITIZER_TEST_KUBERNETES` or else `PATH`. Skip the test if it is absent."""
    return shutil.which(name, path=os.environ.get("SANITIZER_TEST_KUBERNETES")) or pytest.skip(f"needs {name}")


@cache
def build_manifests(kustomization):
    return subprocess.check_output([find_program("kubectl"), "kustomize", CHECKOUT / "k8s" / kustomization], text=True)


def get_resource(kustomization, kind):
    documents = yaml.safe_load_all(build_manifests(kustomization))
    (resource,) = [document for document in documents if document["kind"] == kind]
    return resource


def load_rayjob_definition():
    """Return KubeRay's CustomResourceDefinition, from the directory in `SANITIZER_TEST_KUBERAY`."""
    directory = os.environ.get("SANITIZER_TEST_KUBERAY") or pytest.skip("needs KubeRay's schemas")
    (file,) = Path(directory).glob("ray.io_rayjobs.yaml*")
    text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
    return yaml.load(text, yaml.CSafeLoader)


def get_pod_templates():
    """Return the template of every pod that the manifests describe, by name."""
    rayjob = get_resource("rayjob", "RayJob")["spec"]
    pods = {
        "job": get_resource("job", "Job")["spec"]["template"],
        "nightly": get_resource("nightly", "CronJob")["spec"]["jobTemplate"]["spec"]["template"],
        "submitter": rayjob["submitterPodTemplate"],
        "head": rayjob["rayClusterSpec"]["headGroupSpec"]["template"],
        **{group["groupName"]: group["template"] for group in rayjob["rayClusterSpec"]["workerGroupSpecs"]},
    }
    for step in get_resource("argo", "WorkflowTemplate")["spec"]["templates"]:
        if "container" in step:
            spec = {field: step[field] for field in ("securityContext", "tolerations", "volumes") if field in step}
            spec["containers"] = [{"name": "main", **step["container"]}]
            pods[step["name"]] = {"metadata": step.get("metadata", {}), "spec": spec}
    return pods
