"""The chart, as helm and a real kube-apiserver judge it. No pod runs."""

import json
import os
import re
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

from tarry.config import load_settings
from tarry_ops.local.child import Child
from tarry_ops.local.ports import LOOPBACK, free_port
from tests.support.waiting import wait_until

DEPLOY = Path(__file__).parents[1]
CHART = DEPLOY / "helm/tarry"
VALUES = {"default": [], "full": ["--values", DEPLOY / "helm/full-values.yaml"]}
OPERATORS_KINDS = {
    "ServiceMonitor": ("monitoring.coreos.com", "v1"),
    "PrometheusRule": ("monitoring.coreos.com", "v1"),
    "ScaledObject": ("keda.sh", "v1alpha1"),
}


def run(*command, input=None, check=True):
    result = subprocess.run(command, input=input, capture_output=True, text=True)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def definition(kind, group, version):
    """A stand-in for an operator's CRD, which takes any spec."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    """Runs kubectl in a namespace that holds pods to the restricted profile."""
    home = tmp_path_factory.mktemp("cluster")
    etcd, peer = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
    port, token = free_port(), secrets.token_hex()
    (home / "tokens").write_text(f"{token},admin,1,system:masters\n")
    (home / "kubeconfig").write_text("{}")
    run("openssl", "genrsa", "-out", home / "key")
    commands = [
        f"etcd --listen-client-urls={etcd} --advertise-client-urls={etcd} "
        f"--listen-peer-urls={peer}",
        f"kube-apiserver --etcd-servers={etcd} --cert-dir=. --secure-port={port} "
        f"--bind-address={LOOPBACK} --advertise-address={LOOPBACK} --endpoint-reconciler-type=none "
        "--token-auth-file=tokens --authorization-mode=RBAC --service-account-issuer=check "
        "--service-account-key-file=key --service-account-signing-key-file=key",
    ]

    def kubectl(*arguments, **options):
        address = [f"--server=https://{LOOPBACK}:{port}", f"--kubeconfig={home}/kubeconfig"]
        login = [f"--token={token}", f"--certificate-authority={home}/apiserver.crt"]
        return run("kubectl", *address, *login, f"--cache-dir={home}", *arguments, **options)

    with ExitStack() as stack:
        for command in map(str.split, commands):
            stack.callback(Child.logging_to(home / f"{command[0]}.log", command, cwd=home).kill)
        wait_until(lambda: not kubectl("get", "namespace", "default", check=False).returncode, 180)
        for mode in ("enforce", "warn"):
            kubectl("label", "namespace/default", f"pod-security.kubernetes.io/{mode}=restricted")
        for kind, (group, version) in OPERATORS_KINDS.items():
            kubectl("create", "-f-", input=json.dumps(definition(kind, group, version)))
        kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield kubectl


def dry_run(kubectl, *values, check=True):
    rendered = run("helm", "template", "shop", CHART, "--namespace=default", *values).stdout
    strictly = ["--dry-run=server", "--validate=strict", "--warnings-as-errors"]
    return kubectl("apply", *strictly, "-ojson", "-f-", input=rendered, check=check)


@pytest.fixture(scope="module")
def admitted(kubectl):
    """For each set of values, the objects as the server would keep them, by kind and name."""
    found = {name: json.loads(dry_run(kubectl, *v).stdout)["items"] for name, v in VALUES.items()}
    return {
        name: {(item["kind"], item["metadata"]["name"]): item for item in items}
        for name, items in found.items()
    }


def pods(objects):
    return {
        name: item["spec"]["template"]
        for (kind, name), item in objects.items()
        if kind in ("Deployment", "Job")
    }


@pytest.mark.parametrize("values", VALUES)
def test_lint(values):
    run("helm", "lint", "--strict", CHART, *VALUES[values])


def test_the_server_refuses_a_pod_that_is_not_restricted(kubectl):
    result = dry_run(kubectl, "--set=podSecurityContext.runAsUser=0", check=False)
    assert result.returncode
    assert 'PodSecurity "restricted' in result.stderr


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("worker.replica=3", "replica"),
        ("dedicated.ship.drain=long", "drain"),
        ("ingress.enabled=true", "ingress.host"),
        ("worker.autoscaling.enabled=true", "serviceMonitor.enabled"),
    ],
)
def test_bad_values_are_named(value, named):
    result = run("helm", "template", CHART, "--set", value, check=False)
    assert result.returncode
    assert named in result.stderr


@pytest.mark.parametrize("values", VALUES)
def test_each_pod_has_one_owner_and_settings_that_tarry_takes(
    admitted, values, tmp_path, monkeypatch
):
    objects = admitted[values]
    (tmp_path / "tarry.toml").touch()
    for name, pod in pods(objects).items():
        owners = [
            key
            for key, item in objects.items()
            if key[0] in ("Deployment", "PodDisruptionBudget")
            and item["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        ]
        [container] = pod["spec"]["containers"]
        is_job = container["name"] == "setup"
        expected = [] if is_job else [("Deployment", name), ("PodDisruptionBudget", name)]
        assert sorted(owners) == expected
        variables = {e["name"]: e.get("value", "") for e in container["env"]}  # omitted if empty
        monkeypatch.setattr(os, "environ", variables)
        settings = load_settings(tmp_path / "tarry.toml")
        if container["name"] == "worker":
            assert settings.worker.drain + 8 < pod["spec"]["terminationGracePeriodSeconds"]


def test_the_plain_worker_runs_what_no_other_does(admitted):
    containers = [pod["spec"]["containers"][0] for pod in pods(admitted["full"]).values()]
    assert sorted(" ".join(c["args"]) for c in containers if c["name"] == "worker") == [
        "worker --except book_refund --except create_label",
        "worker --only book_refund",
        "worker --only create_label",
    ]
    scaled = {name for kind, name in admitted["full"] if kind == "ScaledObject"}
    assert scaled == {"shop-worker", "shop-worker-create-label"}


def test_the_ingress_reaches_only_the_hooks(admitted):
    [rule] = admitted["full"]["Ingress", "shop-ingest"]["spec"]["rules"]
    [path] = rule["http"]["paths"]
    assert (path["path"], path["backend"]["service"]["name"]) == ("/hooks", "shop-ingest")


def test_a_packaged_chart_carries_the_alert_rules(tmp_path):
    run("helm", "package", CHART, "--destination", tmp_path)
    [package] = tmp_path.iterdir()
    rendered = run("helm", "template", package, "--set=alerts.enabled=true").stdout
    alerts = re.compile(r"alert: (\w+)").findall
    assert alerts(rendered) == alerts((DEPLOY / "prometheus/alerts.yml").read_text()) != []
