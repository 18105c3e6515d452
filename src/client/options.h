#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <vector>

namespace gyre::client {

// The first three fields are paths of PEM files. If any of them is set, connections use TLS.
struct Credentials {
  // The CA certificates that verify the nodes' certificates. If empty, the system's are used.
  std::string ca_file;
  // The client's certificate and private key. Set both or neither.
  std::string cert_file;
  std::string key_file;
  // Sent with every call as `authorization: Bearer TOKEN`. Without TLS, it is sent only to loopback
  // addresses.
  std::string token;
};

struct Options {
  // The seed nodes as HOST:PORT, in order of preference.
  std::vector<std::string> addresses = {"127.0.0.1:7400"};
  Credentials credentials;
  // Whether to fetch the ring and send operations directly to their replicas. If false, or if the
  // replicas' advertised addresses are unreachable, all operations go through `addresses`.
  bool route = true;
  // Enables read coalescing (gets of one item that are queued together share one request) and
  // bounded-load routing (a replica with over 1.25 times the mean in-flight operation count is
  // skipped). Disable it only to measure its effect.
  bool relieve_hot_keys = true;
  // The interval between ring requests while the client has unfinished operations.
  std::chrono::milliseconds ring_refresh = std::chrono::seconds(5);
  // The time limit of an operation, including retries, measured from when it is enqueued.
  std::chrono::milliseconds timeout = std::chrono::seconds(10);
  // An operation is not retried once it is this old and has made one attempt per address. Keep it
  // well below `timeout`: a write that is in flight when `timeout` expires has an unknown outcome.
  std::chrono::milliseconds retry_for = std::chrono::seconds(3);
  // A node that has outstanding operations and sends no result for this long is avoided until it
  // responds, and its reads are rerouted. Keep it above the round-trip time.
  std::chrono::milliseconds avoid_after = std::chrono::milliseconds(50);
  // After this long without a result, the connection is closed, and its in-flight writes without
  // a request id fail with an unknown outcome. A healthy node responds to every operation within 5
  // s.
  std::chrono::milliseconds silence_max = std::chrono::seconds(6);
  // The queue is full at this many unfinished operations, or bytes of their keys and values.
  size_t queue_operations_max = 16384;
  size_t queue_bytes_max = size_t{64} << 20;
  // Whether every write but a plain put or delete gets a request id, with which it is retried when
  // its outcome is unknown. Each id costs the replicas a row for 10 minutes.
  bool attach_request_ids = true;
};

}  // namespace gyre::client
