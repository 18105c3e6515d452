#include "src/client/client.h"

#include <future>
#include <random>
#include <thread>
#include <utility>

#include "src/client/internal/dispatcher.h"
#include "src/client/internal/operation.h"
#include "src/client/internal/request_id_generator.h"

namespace gyre::client {
namespace {

// Calls `start` with a callback, blocks until that callback runs, and returns its argument.
template <typename Result, typename Start>
absl::StatusOr<Result> WaitForResult(const Dispatcher& dispatcher, Start start) {
  if (dispatcher.IsOnDispatcherThread()) {
    return absl::FailedPreconditionError("a blocking call in a callback would deadlock");
  }
  std::promise<absl::StatusOr<Result>> promise;
  std::future<absl::StatusOr<Result>> future = promise.get_future();
  start([promise = std::move(promise)](absl::StatusOr<Result> callback_result) mutable {
    promise.set_value(std::move(callback_result));
  });
  return future.get();
}

// Blocking calls need no order tracking: the calling thread makes no later call until this one
// returns, and the order relative to other threads is unobservable.
CallOptions MakeUnordered(CallOptions options) {
  options.ordered = false;
  return options;
}

template <typename WriteOptions>
WriteOptions MakeUnordered(WriteOptions options) {
  options.call = MakeUnordered(options.call);
  return options;
}

template <typename Result, typename Setter, typename... Arguments>
void SubmitOperation(Dispatcher& dispatcher, Callback<Result>& done, Setter setter,
                     const Arguments&... arguments) {
  dispatcher.SubmitOperation([&](Operation& operation) {
    operation.done.emplace<Callback<Result>>(std::move(done));
    (operation.*setter)(arguments...);
  });
}

}  // namespace

std::string MakeRequestId() { return RequestIdGenerator().GenerateId(); }

absl::StatusOr<std::unique_ptr<Client>> Client::Create(Options options) {
  if (options.timeout.count() <= 0 || options.avoid_after.count() <= 0 ||
      options.silence_max.count() <= 0 || options.queue_operations_max == 0 ||
      options.queue_bytes_max == 0) {
    return absl::InvalidArgumentError(
        "timeout, avoid_after, silence_max, queue_operations_max and queue_bytes_max must be "
        "above 0");
  }
  absl::StatusOr<std::unique_ptr<Dispatcher>> dispatcher = Dispatcher::Start(std::move(options));
  if (!dispatcher.ok()) return dispatcher.status();
  return std::unique_ptr<Client>(new Client(*std::move(dispatcher)));
}

Client::Client(std::unique_ptr<Dispatcher> dispatcher) : dispatcher_(std::move(dispatcher)) {}

Client::~Client() { dispatcher_->Stop(); }

absl::StatusOr<GetResult> Client::Get(const Key& key, const CallOptions& options) {
  return WaitForResult<GetResult>(
      *dispatcher_, [&](auto done) { GetAsync(key, std::move(done), MakeUnordered(options)); });
}

absl::StatusOr<PutResult> Client::Put(const Key& key, std::string_view value,
                                      const PutOptions& options) {
  return WaitForResult<PutResult>(*dispatcher_, [&](auto done) {
    PutAsync(key, value, std::move(done), MakeUnordered(options));
  });
}

absl::StatusOr<DeleteResult> Client::Delete(const Key& key, const DeleteOptions& options) {
  return WaitForResult<DeleteResult>(
      *dispatcher_, [&](auto done) { DeleteAsync(key, std::move(done), MakeUnordered(options)); });
}

absl::StatusOr<IncrementResult> Client::Increment(const Key& key, int64_t delta,
                                                  const IncrementOptions& options) {
  return WaitForResult<IncrementResult>(*dispatcher_, [&](auto done) {
    IncrementAsync(key, delta, std::move(done), MakeUnordered(options));
  });
}

absl::StatusOr<GetResult> Client::Touch(const Key& key, const TouchOptions& options) {
  return WaitForResult<GetResult>(
      *dispatcher_, [&](auto done) { TouchAsync(key, std::move(done), MakeUnordered(options)); });
}

absl::StatusOr<TransactResult> Client::Transact(const Transaction& transaction,
                                                const TransactOptions& options) {
  return WaitForResult<TransactResult>(
      *dispatcher_, [&](auto done) { TransactAsync(transaction, std::move(done), options); });
}

absl::StatusOr<TransactResult> Client::ReadModifyWrite(const std::vector<Key>& keys,
                                                       const Modifier& modify,
                                                       std::chrono::milliseconds timeout) {
  const Clock::time_point start_time = Clock::now();
  Batch reads;
  for (const Key& key : keys) reads.Get(key);
  ExponentialBackoff backoff(std::chrono::milliseconds(1), std::chrono::milliseconds(64));
  while (true) {
    absl::StatusOr<TransactResult> snapshot = Transact(Transaction().Then(reads));
    if (!snapshot.ok()) return snapshot;
    Transaction transaction;
    std::vector<GetResult> items;
    for (OperationResult& result : snapshot->results) {
      const GetResult& item = items.emplace_back(std::get<GetResult>(std::move(result)));
      if (item.omitted)
        return absl::InvalidArgumentError("the values of the keys do not fit in one response");
      transaction.IfVersion(keys.at(items.size() - 1), item.version);
    }
    Batch operations;
    if (absl::Status status = modify(items, operations); !status.ok()) return status;
    absl::StatusOr<TransactResult> result = Transact(transaction.Then(std::move(operations)));
    if (!result.ok() || result->succeeded) return result;
    if (std::chrono::floor<std::chrono::milliseconds>(Clock::now() - start_time) >= timeout)
      return absl::AbortedError("other writers kept changing the items until the timeout");
    const auto delay_max = backoff.TakeDelay();
    std::this_thread::sleep_for(decltype(delay_max)(std::random_device()() % delay_max.count()));
  }
}

absl::StatusOr<Page> Client::Query(std::string_view key, const QueryOptions& options) {
  return WaitForResult<Page>(*dispatcher_,
                             [&](auto done) { QueryAsync(key, std::move(done), options); });
}

absl::StatusOr<Page> Client::Scan(const ScanOptions& options) {
  return WaitForResult<Page>(*dispatcher_, [&](auto done) { ScanAsync(std::move(done), options); });
}

absl::StatusOr<BatchResults> Client::Run(const Batch& batch) {
  return WaitForResult<BatchResults>(*dispatcher_,
                                     [&](auto done) { RunAsync(batch, std::move(done)); });
}

void Client::GetAsync(const Key& key, Callback<GetResult> done, const CallOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetGet, key, options);
}

void Client::PutAsync(const Key& key, std::string_view value, Callback<PutResult> done,
                      const PutOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetPut, key, value, options);
}

void Client::DeleteAsync(const Key& key, Callback<DeleteResult> done,
                         const DeleteOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetDelete, key, options);
}

void Client::IncrementAsync(const Key& key, int64_t delta, Callback<IncrementResult> done,
                            const IncrementOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetIncrement, key, delta, options);
}

void Client::TouchAsync(const Key& key, Callback<GetResult> done, const TouchOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetTouch, key, options);
}

void Client::TransactAsync(const Transaction& transaction, Callback<TransactResult> done,
                           const TransactOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetTransact, transaction, options);
}

void Client::QueryAsync(std::string_view key, Callback<Page> done, const QueryOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetQuery, key, options);
}

void Client::ScanAsync(Callback<Page> done, const ScanOptions& options) {
  SubmitOperation(*dispatcher_, done, &Operation::SetScan, options);
}

// Does not use the Batch RPC, which omits values that exceed the response size limit: refetching
// one could observe a later write of the same batch. The streams have no such limit, and provide
// routing and retries.
void Client::RunAsync(const Batch& batch, absl::AnyInvocable<void(BatchResults)> done) {
  const size_t entry_count = batch.entries_.size();
  if (entry_count == 0) return done({});
  struct BatchState {
    BatchResults results;
    size_t pending_count;
    absl::AnyInvocable<void(BatchResults)> done;
  };
  const auto state =
      std::make_shared<BatchState>(BatchResults(entry_count), entry_count, std::move(done));
  for (size_t i = 0; i < entry_count; ++i) {
    const auto store_result = [state, i](auto result) {
      state->results[i] = std::move(result);
      if (--state->pending_count == 0) state->done(std::move(state->results));
    };
    const Batch::BatchEntry& entry = batch.entries_[i];
    const Key key(entry.key, entry.sort_key, entry.keyspace);
    if (const auto* get = std::get_if<CallOptions>(&entry.arguments)) {
      GetAsync(key, store_result, *get);
    } else if (const auto* put = std::get_if<Batch::PutArguments>(&entry.arguments)) {
      PutAsync(key, put->first, store_result, put->second);
    } else if (const auto* increment = std::get_if<Batch::IncrementArguments>(&entry.arguments)) {
      IncrementAsync(key, increment->first, store_result, increment->second);
    } else if (const auto* touch = std::get_if<TouchOptions>(&entry.arguments)) {
      TouchAsync(key, store_result, *touch);
    } else {
      DeleteAsync(key, store_result, std::get<DeleteOptions>(entry.arguments));
    }
  }
}

}  // namespace gyre::client
