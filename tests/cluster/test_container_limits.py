"""The defaults of --memory and --threads under cgroup limits."""

import pytest

from harness import HAS_SANITIZER
from sandbox import require_root


def create_limited_node(cluster, memory_bytes, *flags):
    """The node sees a cgroup file system that has this limit in the root of each version."""
    require_root()
    node, = cluster.create_peers(1, *flags)
    node.wrapper = ["unshare", "--mount", "sh", "-c", f"""
        mount -t tmpfs tmpfs /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory &&
        echo {memory_bytes} | tee memory.max > memory/memory.limit_in_bytes && exec "$@" """, "sh"]
    return node


@pytest.mark.parametrize("limit_mib, flags", [(256, ["--memory", "512MiB"]), (128, [])])
def test_a_budget_above_the_limit_is_rejected(cluster, limit_mib, flags):
    node = create_limited_node(cluster, limit_mib << 20, *flags)
    assert node.start().wait() == 2
    assert f"more than the cgroup's limit of {limit_mib}MiB" in node.read_output()


@pytest.mark.skipif(HAS_SANITIZER, reason="a sanitizer multiplies memory use")
def test_a_node_with_default_flags_stays_within_the_limit(cluster):
    limit_bytes = 256 << 20
    node, = cluster.bootstrap(1, nodes=[create_limited_node(cluster, limit_bytes)])
    node.run_cli("bench", "--workload", "gets", "--keys", 40_000, "--value-size", 10_000,
                 "--duration", "1s")
    assert node.get_peak_resident_bytes() < limit_bytes
