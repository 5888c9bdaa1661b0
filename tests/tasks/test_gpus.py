"""GPUs, as a stand-in for NVML's Python binding tells of them. No test has real ones."""

from tests.client.agent import eventually
from tests.jobs import IDLE, block, task

NVML = """
from types import SimpleNamespace

class NVMLError(Exception):
    pass

nvmlInit = nvmlShutdown = lambda: None
nvmlDeviceGetCount = lambda: 3
nvmlDeviceGetHandleByIndex = nvmlDeviceGetMinorNumber = lambda index: index
nvmlDeviceGetUUID = lambda index: f"GPU-{index}"
nvmlDeviceGetName = lambda index: "Tesla T4"
nvmlDeviceGetMemoryInfo = lambda index: SimpleNamespace(total=16 << 30)
nvmlSystemGetDriverVersion = lambda: "550.54"
"""


def test_gpus_are_found_and_granted_one_by_one(site, tmp_path):
    (tmp_path / "pynvml.py").write_text(NVML)
    site.environment["PYTHONPATH"] = str(tmp_path)
    site.open(block('plugin "nomad-device-nvidia"', block("config", ignored_gpu_ids=["GPU-1"])))
    roomy = block("constraint", attribute="${device.attr.memory}", operator=">=", value="8 GiB")
    script = f'echo "[$CUDA_VISIBLE_DEVICES]"; {IDLE}'
    for name in ("a", "b", "c"):
        site.submit(name, task(script, resources=block('device "nvidia/gpu"', roomy)))
    site.submit("none", task(script))

    assert {site.printed(name, "]") for name in ("a", "b")} == {"[GPU-0]\n", "[GPU-2]\n"}
    assert site.printed("none", "]") == "[]\n"
    eventually(lambda: "devices" in str(site.get("/v1/job/c/why")))
    freed = site.output("a")
    site.halt("a")
    assert site.printed("c", "]") == freed
