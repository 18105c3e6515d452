#include <string>

#include "etcd.grpc.pb.h"
#include "runtime/check.h"
#include "src/cli/bench/unary_load.h"
#include "tests/benchmark/drivers.h"

namespace gyre::cli {
namespace {

// A version is a revision in decimal. An absent key's is 0.
class EtcdAdapter {
 public:
  struct Reply {
    etcdserverpb::RangeResponse range;
    etcdserverpb::PutResponse put;
    etcdserverpb::TxnResponse txn;
    bool has_read = false;  // An increment or a transfer is between its read and its transaction.
    std::string version;
  };

  explicit EtcdAdapter(const std::shared_ptr<grpc::Channel>& channel) : stub_(channel) {}

  void StartCall(UnaryLoadCall<Reply>& call, grpc::CompletionQueue& queue) {
    const LoadGenerator::LoadRequest& request = call.request;
    Reply& reply = call.reply;
    GYRE_CHECK(request.kind != kQuery);
    if (!request.other_keys.empty()) {
      StartTransaction(call, queue);
    } else if (request.kind == kPut) {
      put_.set_key(request.key);
      put_.mutable_value()->assign(request.value);
      stub_.AsyncPut(&*call.context, put_, &queue)->Finish(&reply.put, &call.status, &call);
    } else if (request.kind == kPutIf) {
      StartCompareAndSwap(call, queue, ParseNumber(request.version), request.value);
    } else if (reply.has_read) {
      StartCompareAndSwap(call, queue, ExtractItem(reply.range).mod_revision(),
                          std::to_string(ComputeNextCount(reply)));
    } else {
      range_.set_key(request.key);
      stub_.AsyncRange(&*call.context, range_, &queue)->Finish(&reply.range, &call.status, &call);
    }
  }

  static std::optional<LoadGenerator::LoadResponse> ExtractResponse(UnaryLoadCall<Reply>& call) {
    Reply& reply = call.reply;
    switch (call.request.kind) {
      case kQuery:
      case kGet:
        if (reply.range.kvs().empty()) return LoadGenerator::LoadResponse{};
        reply.version = std::to_string(ExtractItem(reply.range).mod_revision());
        return LoadGenerator::LoadResponse{.value = ExtractItem(reply.range).value(),
                                           .version = reply.version};
      case kPut:
        reply.version = std::to_string(reply.put.header().revision());
        return LoadGenerator::LoadResponse{.version = reply.version};
      case kPutIf:
        reply.version = std::to_string(
            reply.txn.succeeded()
                ? reply.txn.header().revision()
                : ExtractItem(reply.txn.responses(0).response_range()).mod_revision());
        return LoadGenerator::LoadResponse{.applied = reply.txn.succeeded(),
                                           .version = reply.version};
      case kSnapshot:
        return LoadGenerator::LoadResponse{
            .value = ExtractItem(reply.txn.responses(0).response_range()).value()};
      case kTransfer:
        // A failed comparison has read both items again.
        if (std::exchange(reply.has_read, true) && reply.txn.succeeded()) {
          reply.has_read = false;
          return LoadGenerator::LoadResponse{};
        }
        break;
      case kIncrement:
        reply.has_read = !reply.has_read;
        if (reply.has_read || !reply.txn.succeeded()) break;
        return LoadGenerator::LoadResponse{.counter_value = ComputeNextCount(reply)};
    }
    return std::nullopt;
  }

 private:
  using enum LoadGenerator::LoadOperationKind;
  using Item = etcdserverpb::RangeResponse::KeyValue;

  static const Item& ExtractItem(const etcdserverpb::RangeResponse& range) {
    return range.kvs().empty() ? Item::default_instance() : range.kvs(0);
  }
  static int64_t ParseNumber(const std::string& text) {
    return text.empty() ? 0 : std::stoll(text);
  }
  static int64_t ComputeNextCount(const Reply& reply) {
    return ParseNumber(ExtractItem(reply.range).value()) + 1;
  }

  // Reads all keys. The later calls of a transfer write them if they are unchanged, and otherwise
  // read them again.
  void StartTransaction(UnaryLoadCall<Reply>& call, grpc::CompletionQueue& queue) {
    txn_.Clear();
    for (int i = 0; std::cmp_less_equal(i, call.request.other_keys.size()); ++i) {
      const std::string& key = i == 0 ? call.request.key : call.request.other_keys[i - 1];
      (call.reply.has_read ? txn_.add_failure() : txn_.add_success())
          ->mutable_request_range()
          ->set_key(key);
      if (!call.reply.has_read) continue;
      const Item& item = ExtractItem(call.reply.txn.responses(i).response_range());
      AddConditionalPut(key, item.mod_revision(),
                        std::to_string(ParseNumber(item.value()) + (i == 0 ? -1 : 1)));
    }
    stub_.AsyncTxn(&*call.context, txn_, &queue)->Finish(&call.reply.txn, &call.status, &call);
  }

  void AddConditionalPut(const std::string& key, int64_t revision, std::string_view value) {
    etcdserverpb::Compare& compare = *txn_.add_compare();
    compare.set_key(key);
    compare.set_target(etcdserverpb::Compare::MOD);
    compare.set_mod_revision(revision);
    etcdserverpb::PutRequest& put = *txn_.add_success()->mutable_request_put();
    put.set_key(key);
    put.mutable_value()->assign(value);
  }

  // Puts the value if the key has this revision, and otherwise returns the key, as Gyre does.
  void StartCompareAndSwap(UnaryLoadCall<Reply>& call, grpc::CompletionQueue& queue,
                           int64_t revision, std::string_view value) {
    txn_.Clear();
    AddConditionalPut(call.request.key, revision, value);
    txn_.add_failure()->mutable_request_range()->set_key(call.request.key);
    stub_.AsyncTxn(&*call.context, txn_, &queue)->Finish(&call.reply.txn, &call.status, &call);
  }

  etcdserverpb::KV::Stub stub_;
  etcdserverpb::RangeRequest range_;
  etcdserverpb::PutRequest put_;
  etcdserverpb::TxnRequest txn_;
};

}  // namespace

absl::Status RunEtcdLoad(const std::string& address, LoadGenerator& load) {
  const client::Dialer dialer;
  const auto channel = dialer.ConnectChannel(address);
  if (!channel) return dialer.MakeUnreachableError({address});
  EtcdAdapter etcd(channel);
  DriveUnaryLoad(etcd, load, std::chrono::seconds(10));
  return absl::OkStatus();
}

}  // namespace gyre::cli
