"""A bank and a counter, whose clients retry through any node, under faults."""

import collections
import contextlib
import random

import grpc

from harness import DEFAULT_TIMEOUT_SECONDS, run_in_background, wait_until
from items import make_request_id
from stubs import kv

ACCOUNTS = [b"account%d" % i for i in range(8)]
INITIAL_BALANCE = 100


class BankWorkload:
    def __init__(self, nodes):
        self.nodes = list(nodes)
        self.transfers = []  # Those that succeeded.
        self.counter_values = []
        self.totals = []
        self.retry_count = 0
        nodes[0].write_items({account: b"%d" % INITIAL_BALANCE for account in ACCOUNTS})

    def call_until_answered(self, method_name, request):
        def call_random_node():
            node = random.choice(self.nodes)
            try:
                return getattr(node.kv, method_name)(request, timeout=1)
            except grpc.RpcError as error:
                if error.code().name not in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                    raise RuntimeError(error.details()) from error
                self.retry_count += 1
                raise
        return wait_until(call_random_node, 2 * DEFAULT_TIMEOUT_SECONDS)

    def read_balances(self):
        response = self.call_until_answered("Transact", kv.TransactRequest(
            operations=[{"get": {"key": account}} for account in ACCOUNTS]))
        return [int(result.get.value) for result in response.results]

    def run_transfer(self):
        (source, target), amount = random.sample(ACCOUNTS, 2), random.randint(1, 60)
        request = kv.TransactRequest(
            conditions=[{"key": source, "at_least": amount}], request_id=make_request_id(),
            operations=[{"increment": {"key": source, "delta": -amount}},
                        {"increment": {"key": target, "delta": amount}}])
        response = self.call_until_answered("Transact", request)
        if random.random() < 0.2:
            assert self.call_until_answered("Transact", request) == response
        if response.succeeded:
            self.transfers.append((source, target, amount))

    def run_step(self, thread_index):
        if thread_index == 0:
            balances = self.read_balances()
            assert sum(balances) == INITIAL_BALANCE * len(ACCOUNTS) and min(balances) >= 0
            self.totals.append(sum(balances))
        elif thread_index <= 2:
            request = kv.IncrementRequest(key=b"counter", request_id=make_request_id())
            self.counter_values.append(self.call_until_answered("Increment", request).value)
        else:
            self.run_transfer()

    @contextlib.contextmanager
    def run_clients(self):
        """Yields a function that waits until each kind of client has made progress."""
        logs = self.transfers, self.counter_values, self.totals
        with run_in_background(self.run_step, thread_count=6) as errors:
            def wait_for_progress():
                targets = [len(log) + 5 for log in logs]
                wait_until(lambda: errors or all(
                    len(log) >= target for log, target in zip(logs, targets)))
                assert not errors
            wait_for_progress()
            yield wait_for_progress

        assert self.retry_count > 0
        assert sorted(self.counter_values) == list(range(1, len(self.counter_values) + 1))
        assert int(self.nodes[0].get(b"counter")) == len(self.counter_values)
        expected = collections.Counter(dict.fromkeys(ACCOUNTS, INITIAL_BALANCE))
        for source, target, amount in self.transfers:
            expected.update({source: -amount, target: amount})
        assert self.read_balances() == [expected[account] for account in ACCOUNTS]


def test_kills_pauses_and_a_join(cluster):
    nodes = cluster.bootstrap(3)
    workload = BankWorkload(nodes)
    with workload.run_clients() as wait_for_progress:
        for faulty_nodes in [nodes[0]], [nodes[1]], nodes:
            for node in faulty_nodes:
                node.kill()
            if len(faulty_nodes) == 1:
                wait_for_progress()
            for node in faulty_nodes:
                node.start()
            wait_for_progress()
        with nodes[2].suspend_process():
            wait_for_progress()
        workload.nodes.append(cluster.join_node(nodes[0]))
        cluster.wait_until_rebalanced(workload.nodes)
        nodes[1].kill()
        wait_for_progress()
        nodes[1].start()
        wait_for_progress()
    wait_until(lambda: nodes[0].run_cli("check"))


def test_partitions(cluster):
    network = cluster.create_network()
    first, second, third = nodes = cluster.bootstrap(3)
    with BankWorkload(nodes).run_clients() as wait_for_progress:
        for inject_fault, node, peers in ((network.partition_nodes, first, [second, third]),
                                          (network.drop_inbound_traffic, second, [first, third]),
                                          (network.partition_nodes, first, [third])):
            inject_fault(node, *peers)
            wait_for_progress()
            network.clear_faults()
            wait_until(lambda: node.run_cli("get", "absent", "--consistency", "all", exit_code=1))
