"""Runs the command lines of the Kubernetes manifests against a local S3 server and Ray cluster."""

import json
import os
import re
import subprocess
import sys
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import boto3
import pytest

from tests.deploy.manifests import get_pod_templates, get_resource
from tests.docs.pages import read_iam_policy
from tests.support.datasets import RunResult
from tests.support.servers import MINIO, find_free_port

PATH_ENVIRONMENT = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def environment(bucket, yolo):
    """Return the ConfigMap's variables, with `SOURCE` and `OUT` in the test bucket."""
    for index in range(10):
        yolo.add(f"{index}.jpg")
    yolo.add("empty.jpg", b"")
    paths = {"SOURCE": bucket.upload_directory(yolo.root, "my data"), "OUT": f"{bucket.uri}/out"}
    return get_resource("job", "ConfigMap")["data"] | paths


def run_command(command, environment):
    return subprocess.run(
        command, env=os.environ | PATH_ENVIRONMENT | environment, capture_output=True, text=True, timeout=300
    )


def run_pod(name, environment, replacements=()):
    """Run the command of pod `name`, after applying `replacements` and expanding `$(VARIABLE)`."""
    (container,) = get_pod_templates()[name]["spec"]["containers"]
    arguments = [*container.get("command", ["sanitizer"]), *container["args"]]
    for old, new in replacements:
        arguments = [argument.replace(old, new) for argument in arguments]
    return run_command(
        [re.sub(r"\$\((\w+)\)", lambda match: environment[match[1]], argument) for argument in arguments], environment
    )


def parse_last_event(text):
    return json.loads(text.splitlines()[-1])


def test_job_exit_codes_match_failure_policy(environment, bucket, check, yolo):
    rules = get_resource("job", "Job")["spec"]["podFailurePolicy"]["rules"]
    (non_retryable_exit_codes,) = [rule["onExitCodes"]["values"] for rule in rules if rule["action"] == "FailJob"]

    passed = run_pod("job", environment)
    assert passed.returncode == 0, passed.stderr
    assert RunResult(environment["OUT"]).get_comparable_tables() == check(yolo.root).get_comparable_tables()

    bucket.put_object("my data/images/train/0.jpg", b"")
    failed_gate = run_pod("nightly", environment)
    assert parse_last_event(failed_gate.stderr)["counts"]["quarantined"] == 2
    usage_error = run_pod("job", environment | {"SOURCE": f"{bucket.uri}/nothing"})
    assert [failed_gate.returncode, usage_error.returncode] == non_retryable_exit_codes

    outage = run_pod(
        "job", environment | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{find_free_port()}", "AWS_MAX_ATTEMPTS": "1"}
    )
    assert outage.returncode == parse_last_event(outage.stderr)["exit_code"] == 3


@pytest.mark.skipif(not MINIO, reason="needs MinIO, which enforces policies")
def test_documented_iam_policy_allows_run_and_denies_writes_to_source(environment, bucket):
    policy = read_iam_policy()
    policy = policy.replace("example-data/dataset", f"{bucket.name}/my data")
    policy = policy.replace("example-results/dataset", f"{bucket.name}/out")
    policy = re.sub("example-(data|results)", bucket.name, policy)
    sts = boto3.Session().client("sts")
    role = sts.assume_role(RoleArn="arn:minio:iam:::role/test", RoleSessionName="test", Policy=policy)
    credentials = role["Credentials"]
    environment |= {
        "AWS_ACCESS_KEY_ID": credentials["AccessKeyId"],
        "AWS_SECRET_ACCESS_KEY": credentials["SecretAccessKey"],
        "AWS_SESSION_TOKEN": credentials["SessionToken"],
    }
    for _ in ("fresh", "again"):
        allowed = run_pod("job", environment)
        assert allowed.returncode == 0, allowed.stderr
    denied = run_pod("job", environment | {"OUT": f"{environment['SOURCE']}/out"})
    assert (denied.returncode, "AccessDenied" in denied.stderr) == (2, True), denied.stderr


def test_workflow_passes_manifest_uri_to_training_step(environment, tmp_path):
    steps = {step["name"]: step for step in get_resource("argo", "WorkflowTemplate")["spec"]["templates"]}
    (output,) = steps["sanitize"]["outputs"]["parameters"]
    uri_file = tmp_path / "output"
    assert run_pod("sanitize", environment, [(output["valueFrom"]["path"], str(uri_file))]).returncode == 0
    manifest_path = RunResult(environment["OUT"]).summary["outputs"]["manifest"]
    assert uri_file.read_text() == f"{environment['OUT']}/{manifest_path}"
    trained = run_pod("train", environment, [("{{inputs.parameters.manifest}}", uri_file.read_text())])
    assert trained.stdout == "12 samples to train on\n", trained.stderr


@pytest.fixture(scope="module")
def dashboard_url(s3_endpoint):
    """Yield the job server's URL of a Ray cluster started with the parameters of the RayJob's head."""
    parameters = get_resource("rayjob", "RayJob")["spec"]["rayClusterSpec"]["headGroupSpec"]["rayStartParams"]
    port = find_free_port()
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as directory:
        parameters |= {"num-cpus": 2, "port": find_free_port(), "dashboard-port": port, "temp-dir": directory}
        parameters |= {"ray-client-server-port": find_free_port(), "dashboard-agent-listen-port": find_free_port()}
        parameters |= {"min-worker-port": 0, "max-worker-port": 0}
        command = ["ray", "start", "--head", "--block", *(f"--{name}={value}" for name, value in parameters.items())]
        head_environment = os.environ | PATH_ENVIRONMENT
        head_environment |= {"AWS_ENDPOINT_URL": s3_endpoint, "SANITIZER_LOG": "json", "PYTHONUNBUFFERED": "1"}
        with subprocess.Popen(command, env=head_environment, stdout=subprocess.PIPE, text=True) as head:
            try:
                assert any("Ray runtime started" in line for line in head.stdout)
                yield f"http://127.0.0.1:{port}"
            finally:
                head.terminate()


def test_rayjob_entrypoint_uses_job_cluster(dashboard_url, environment, check, yolo):
    entrypoint = get_resource("rayjob", "RayJob")["spec"]["entrypoint"]
    submitted = run_command(["bash", "-c", f"ray job submit --address {dashboard_url} -- {entrypoint}"], environment)
    assert submitted.returncode == 0, submitted.stdout + submitted.stderr
    assert '"event": "finished"' in submitted.stdout
    assert RunResult(environment["OUT"]).get_comparable_tables() == check(yolo.root).get_comparable_tables()

    actor_listing = run_command(["ray", "list", "actors", "--address", dashboard_url, "--format", "json"], environment)
    assert "Broker" in {actor["class_name"] for actor in json.loads(actor_listing.stdout)}


def test_job_server_rejects_client_without_token(dashboard_url):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{dashboard_url}/api/jobs/", timeout=60)
