// `gyre bench`: the pipelined and unary drivers of a LoadGenerator.

#include <vector>

#include "gyre/v1/kv.grpc.pb.h"
#include "src/cli/bench/unary_load.h"
#include "src/cli/commands/connect.h"
#include "src/client/internal/channel.h"

namespace gyre::cli {
namespace {

using enum LoadGenerator::LoadOperationKind;

LoadGenerator::LoadResponse MakeLoadResponse(const client::GetResult& get) {
  return get.found ? LoadGenerator::LoadResponse{.value = get.value, .version = get.version}
                   : LoadGenerator::LoadResponse{};
}

LoadGenerator::LoadResponse MakeLoadResponse(const client::PutResult& put) {
  return {.applied = put.applied, .version = put.version};
}

LoadGenerator::LoadResponse MakeLoadResponse(const client::IncrementResult& counter) {
  return {.counter_value = counter.value};
}

LoadGenerator::LoadResponse MakeLoadResponse(const client::Page& page) {
  if (page.items.empty()) return {};
  return {.value = page.items[0].value, .sort_key = page.items[0].sort_key};
}

LoadGenerator::LoadResponse MakeLoadResponse(const client::TransactResult& transaction) {
  const auto* get = std::get_if<client::GetResult>(&transaction.results.front());
  return get != nullptr ? MakeLoadResponse(*get) : LoadGenerator::LoadResponse{};
}

client::Transaction MakeTransaction(const LoadGenerator::LoadRequest& request) {
  client::Batch batch;
  request.kind == kTransfer ? batch.Increment(request.key, -1) : batch.Get(request.key);
  for (const std::string& key : request.other_keys)
    request.kind == kTransfer ? batch.Increment(key) : batch.Get(key);
  return std::move(client::Transaction().Then(std::move(batch)));
}

// Sends a LoadGenerator's requests through the client library.
class PipelineDriver {
 public:
  PipelineDriver(client::Client& client, const client::CallOptions& call_options,
                 LoadGenerator& generator)
      : client_(client),
        call_options_(call_options),
        calls_(generator.GetConcurrency()),
        driver_(generator, calls_,
                [this](PipelineCall& pipeline_call) { SendRequest(pipeline_call); }) {
    // Each request simulates an independent caller.
    call_options_.ordered = false;
  }

  absl::Status RunWorkload() {
    // This read connects, and verifies that the cluster is serving, before the measurement starts.
    if (const auto probe_result = client_.Get(kLoadKeyPrefix, call_options_); !probe_result.ok())
      return probe_result.status();
    driver_.RunUntilComplete();
    return absl::OkStatus();
  }

 private:
  struct PipelineCall {
    LoadGenerator::LoadRequest request;
  };

  void SendRequest(PipelineCall& call) {
    const auto done = [this, &call](const auto& result) {
      driver_.CompleteCall(
          call, result.ok() ? absl::StatusOr<LoadGenerator::LoadResponse>(MakeLoadResponse(*result))
                            : result.status());
    };
    const LoadGenerator::LoadRequest& request = call.request;
    const client::Key key(request.key, request.sort_key);
    switch (request.kind) {
      case kGet:
        return client_.GetAsync(key, done, call_options_);
      case kPut:
        return client_.PutAsync(key, request.value, done, {.call = call_options_});
      case kPutIf:
        return client_.PutAsync(key, request.value, done,
                                {.if_version = request.version, .call = call_options_});
      case kIncrement:
        return client_.IncrementAsync(key, 1, done, {.call = call_options_});
      case kTransfer:
      case kSnapshot:
        return client_.TransactAsync(MakeTransaction(request), done);
      case kQuery:
        return client_.QueryAsync(
            request.key, done,
            {.start = request.sort_key, .page = {.limit = request.limit, .call = call_options_}});
    }
  }

  client::Client& client_;
  client::CallOptions call_options_;
  std::vector<PipelineCall> calls_;
  LoadDriver<PipelineCall> driver_;
};

// The Store of DriveUnaryLoad for Gyre, which uses the generated gRPC stub.
class UnaryStore {
 public:
  struct Reply {
    v1::GetResponse get;
    v1::PutResponse put;
    v1::IncrementResponse increment;
    v1::QueryResponse query;
  };

  UnaryStore(const client::Dialer& dialer, const std::shared_ptr<grpc::Channel>& channel,
             client::Consistency consistency)
      : dialer_(dialer), stub_(channel) {
    get_.set_consistency(static_cast<v1::Consistency>(consistency));
    put_.set_consistency(get_.consistency());
    increment_.set_consistency(get_.consistency());
    query_.set_consistency(get_.consistency());
  }

  void StartCall(UnaryLoadCall<Reply>& call, grpc::CompletionQueue& queue) {
    const LoadGenerator::LoadRequest& request = call.request;
    dialer_.AddAuthorization(*call.context);
    if (request.kind == kGet) {
      get_.set_key(request.key);
      stub_.AsyncGet(&*call.context, get_, &queue)->Finish(&call.reply.get, &call.status, &call);
    } else if (request.kind == kIncrement) {
      increment_.set_key(request.key);
      stub_.AsyncIncrement(&*call.context, increment_, &queue)
          ->Finish(&call.reply.increment, &call.status, &call);
    } else if (request.kind == kQuery) {
      query_.set_key(request.key);
      query_.set_start(request.sort_key);
      query_.set_limit(request.limit);
      stub_.AsyncQuery(&*call.context, query_, &queue)
          ->Finish(&call.reply.query, &call.status, &call);
    } else {
      put_.set_key(request.key);
      put_.set_sort_key(request.sort_key);
      put_.mutable_value()->assign(request.value);
      if (request.kind == kPutIf) put_.set_if_version(request.version);
      stub_.AsyncPut(&*call.context, put_, &queue)->Finish(&call.reply.put, &call.status, &call);
    }
  }

  static std::optional<LoadGenerator::LoadResponse> ExtractResponse(
      const UnaryLoadCall<Reply>& call) {
    const Reply& reply = call.reply;
    if (call.request.kind == kIncrement)
      return LoadGenerator::LoadResponse{.counter_value = reply.increment.value()};
    if (call.request.kind == kQuery) {
      const auto& items = reply.query.items();
      return items.empty() ? LoadGenerator::LoadResponse{}
                           : LoadGenerator::LoadResponse{.value = items[0].value(),
                                                         .sort_key = items[0].sort_key()};
    }
    if (call.request.kind != kGet) {
      return LoadGenerator::LoadResponse{.applied = reply.put.applied(),
                                         .version = reply.put.version()};
    }
    return reply.get.found() ? LoadGenerator::LoadResponse{.value = reply.get.value(),
                                                           .version = reply.get.version()}
                             : LoadGenerator::LoadResponse{};
  }

 private:
  const client::Dialer& dialer_;
  v1::KeyValue::Stub stub_;
  v1::GetRequest get_;
  v1::PutRequest put_;
  v1::IncrementRequest increment_;
  v1::QueryRequest query_;
};

absl::Status RunUnaryLoad(const ConnectionOptions& connection_options, const BenchOptions& options,
                          LoadGenerator& generator) {
  const auto dialer =
      client::Dialer::Create(connection_options.credentials, connection_options.addresses);
  if (!dialer.ok()) return dialer.status();
  for (const std::string& address : connection_options.addresses) {
    if (const auto channel = dialer->ConnectChannel(address)) {
      UnaryStore store(*dialer, channel, options.call.consistency);
      DriveUnaryLoad(store, generator, connection_options.timeout);
      return absl::OkStatus();
    }
  }
  return dialer->MakeUnreachableError(connection_options.addresses);
}

}  // namespace

absl::Status RunBenchCommand(const ConnectionOptions& connection_options,
                             const BenchOptions& options) {
  client::Options client_options = MakeBulkClientOptions(connection_options);
  client_options.relieve_hot_keys = options.hot_key_mitigation_enabled;
  client_options.attach_request_ids = options.should_attach_request_ids;
  const OperationMix mix = options.workload.mix;
  if (options.is_unary && (mix == OperationMix::kTransfers || mix == OperationMix::kSnapshots))
    return absl::InvalidArgumentError("a transaction is always one gRPC call, so omit --mode");
  const auto client = client::Client::Create(client_options);
  if (!client.ok()) return client.status();
  return RunLoad(options.workload, connection_options.json, [&](LoadGenerator& generator) {
    return options.is_unary ? RunUnaryLoad(connection_options, options, generator)
                            : PipelineDriver(**client, options.call, generator).RunWorkload();
  });
}

}  // namespace gyre::cli
