"""Checks the histories of concurrent clients under faults for linearizability."""

from pathlib import Path

from harness import wait_until
from history import Workload


def test_killed_nodes(cluster):
    nodes = cluster.bootstrap(3)
    workload = Workload(cluster, nodes)
    for faulty_nodes in ([nodes[0]], [nodes[1]], nodes, [nodes[2]], nodes[:2]):
        for node in faulty_nodes:
            node.kill()
        workload.wait_for_operations("failed", count=5)
        if len(faulty_nodes) == 1:
            workload.wait_for_operations()
        for node in faulty_nodes:
            node.start()
        workload.wait_for_operations()
    workload.check_history()


def test_suspended_nodes(cluster):
    nodes = cluster.bootstrap(3)
    workload = Workload(cluster, nodes)
    for node in nodes:
        with node.suspend_process():
            workload.wait_for_operations("failed", count=2)
            workload.wait_for_operations()
        workload.wait_for_operations()
    with nodes[0].suspend_process(), nodes[1].suspend_process():
        workload.wait_for_operations("failed", count=6)
    workload.check_history()


def test_partitions(cluster):
    network = cluster.create_network()
    first, second, third = nodes = cluster.bootstrap(3)
    workload = Workload(cluster, nodes)
    for inject_fault, node, peers in ((network.partition_nodes, first, [second, third]),
                                      (network.drop_inbound_traffic, second, [first, third])):
        inject_fault(node, *peers)
        workload.wait_for_operations("failed", count=2)
        workload.wait_for_operations()
        network.clear_faults()
        wait_until(lambda: node.run_cli("get", "absent", "--consistency", "all", exit_code=1))
        workload.wait_for_operations()

    # `first` and `third` now each reach a majority that excludes the other.
    network.partition_nodes(first, third)
    workload.wait_for_operations(count=1000)
    network.clear_faults()
    workload.check_history()


def test_stale_reads_are_detected(cluster):
    """Negative control: at level ONE, a node that has missed writes still serves reads."""
    first, second, third = nodes = cluster.bootstrap(3)
    workload = Workload(cluster, nodes, "--reads-one")
    third.kill()
    workload.wait_for_operations(count=500)
    first.kill()
    second.kill()
    # Only this node can serve the final reads of every item.
    third.start().wait_for_health_status()
    assert (workload.stop_and_get_exit_code() == 1
            and "not linearizable" in workload.process.read_output())


def test_clock_skew(cluster):
    nodes = cluster.bootstrap(3)
    workload = Workload(cluster, nodes)
    # nodes[0] and nodes[2] have one event loop each. The kernel's clock is not faked, so gRPC's
    # timed waits return immediately on a node whose clock is behind, and several loops would starve
    # each other.
    for node, offset in ((nodes[0], "-1h"), (nodes[2], "+365d"), (nodes[2], "+0")):
        node.kill()
        node.set_clock_offset(offset)
        node.start().wait_for_health_status()
        workload.wait_for_operations(count=400)
        assert "libfaketime" in Path(f"/proc/{node.popen.pid}/maps").read_text()
    workload.check_history()


def test_full_disks(cluster):
    nodes = cluster.create_peers(3)
    disks = [cluster.mount_small_disk(node, 48) for node in nodes[:2]]
    workload = Workload(cluster, cluster.bootstrap(3, nodes=nodes))
    disks[0].fill_space()
    nodes[2].wait_for_warning(nodes[0].address, "disk full")
    workload.wait_for_operations()
    disks[1].fill_space()
    nodes[2].wait_for_warning(nodes[1].address, "disk full")
    workload.wait_for_operations("failed", count=20)
    for disk in disks:
        disk.free_space()
        workload.wait_for_operations()
    workload.check_history()


def test_a_join_and_a_leave(cluster):
    nodes = cluster.bootstrap(3)
    joining_nodes = [cluster.create_node("--join", nodes[2].address) for _ in range(2)]
    workload = Workload(cluster, nodes + joining_nodes)
    for joining_node in joining_nodes:
        nodes.append(joining_node.start())
        cluster.wait_until_rebalanced(nodes)
        workload.wait_for_operations()
        leaving_node = nodes.pop(0)
        nodes[0].run_cli("node", "remove", leaving_node.address)
        assert leaving_node.wait() == 0
    workload.check_history()
