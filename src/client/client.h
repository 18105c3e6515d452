#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

#include "absl/functional/any_invocable.h"
#include "absl/status/statusor.h"
// The public headers include each other without a directory prefix, because they are installed in a
// different directory.
#include "batch.h"
#include "options.h"
#include "outcome.h"
#include "transaction.h"
#include "types.h"

namespace gyre::client {

template <typename Result>
using Callback = absl::AnyInvocable<void(absl::StatusOr<Result>)>;

class Dispatcher;

// Reads and writes the items of a cluster. Thread-safe, and intended to be shared: the operations
// of all callers are batched over one stream per node.
//
// Reads, writes with a request id, and writes that are known not to have been applied are retried.
// A failed write that may have been applied returns a status for which IsOutcomeUnknown is true.
//
// Operations on one item take effect in call order. An operation that could only be retried out of
// order fails instead. A write whose outcome is unknown is excluded from that order. When a node
// fails, a get may be reordered before earlier gets, and an increment before earlier increments.
class Client {
 public:
  // Connects on first use. Fails only with INVALID_ARGUMENT.
  static absl::StatusOr<std::unique_ptr<Client>> Create(Options options);

  // Fails the unfinished operations, and returns after their callbacks have run. Never destroy a
  // client from one of its callbacks, or while another thread is calling it.
  ~Client();

  // The blocking calls. An absent item and a failed condition are not errors. Inside a callback,
  // where blocking would deadlock, they fail with FAILED_PRECONDITION.
  absl::StatusOr<GetResult> Get(const Key& key, const CallOptions& options = {});
  absl::StatusOr<PutResult> Put(const Key& key, std::string_view value,
                                const PutOptions& options = {});
  absl::StatusOr<DeleteResult> Delete(const Key& key, const DeleteOptions& options = {});
  // Fails with FAILED_PRECONDITION if the value is not an integer, and OUT_OF_RANGE on overflow or
  // outside the bounds.
  absl::StatusOr<IncrementResult> Increment(const Key& key, int64_t delta = 1,
                                            const IncrementOptions& options = {});
  // Sets or removes the expiry of an item, and returns the item.
  absl::StatusOr<GetResult> Touch(const Key& key, const TouchOptions& options);
  // Runs `transaction` atomically. If one of its operations fails, none is applied, and the call
  // returns its error. Like Query, it does not wait for pending operations.
  absl::StatusOr<TransactResult> Transact(const Transaction& transaction,
                                          const TransactOptions& options = {});
  // Reads `keys`, lets `modify` add operations to an empty batch, and applies those if none of the
  // items has changed meanwhile. Otherwise it repeats with their new states, and fails with ABORTED
  // once `timeout` has passed. An error from `modify` is returned, and nothing is applied.
  using Modifier =
      std::function<absl::Status(const std::vector<GetResult>& items, Batch& operations)>;
  absl::StatusOr<TransactResult> ReadModifyWrite(
      const std::vector<Key>& keys, const Modifier& modify,
      std::chrono::milliseconds timeout = std::chrono::seconds(10));
  // Query and Scan read one page. They observe completed writes, and do not wait for pending ones.
  absl::StatusOr<Page> Query(std::string_view key, const QueryOptions& options = {});
  absl::StatusOr<Page> Scan(const ScanOptions& options = {});
  // A failed operation fails only its own result.
  absl::StatusOr<BatchResults> Run(const Batch& batch);

  // The asynchronous calls copy their arguments and return, blocking only while the queue is full.
  // `done` runs exactly once, on the client's thread, and must not block or throw. It may start
  // operations, which are enqueued even if the queue is full.
  void GetAsync(const Key& key, Callback<GetResult> done, const CallOptions& options = {});
  void PutAsync(const Key& key, std::string_view value, Callback<PutResult> done,
                const PutOptions& options = {});
  void DeleteAsync(const Key& key, Callback<DeleteResult> done, const DeleteOptions& options = {});
  void IncrementAsync(const Key& key, int64_t delta, Callback<IncrementResult> done,
                      const IncrementOptions& options = {});
  void TouchAsync(const Key& key, Callback<GetResult> done, const TouchOptions& options);
  void TransactAsync(const Transaction& transaction, Callback<TransactResult> done,
                     const TransactOptions& options = {});
  void QueryAsync(std::string_view key, Callback<Page> done, const QueryOptions& options = {});
  void ScanAsync(Callback<Page> done, const ScanOptions& options = {});
  // For an empty batch, `done` runs immediately, on the caller's thread.
  void RunAsync(const Batch& batch, absl::AnyInvocable<void(BatchResults)> done);

 private:
  explicit Client(std::unique_ptr<Dispatcher> dispatcher);

  std::unique_ptr<Dispatcher> dispatcher_;
};

}  // namespace gyre::client
