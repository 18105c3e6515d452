#include "src/frontend/grpc/requests.h"

#include <google/protobuf/util/time_util.h>
#include <algorithm>
#include <utility>
#include <vector>

#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/wire_format_lite.h"
#include "runtime/format.h"
#include "src/api/limits.h"
#include "src/api/time_conversion.h"
#include "src/api/validation.h"

namespace gyre::frontend {
namespace {

using service::ConsistencyLevel;
using service::OperationRequest;
using service::PageRequest;
using Kind = service::ItemOperation::Kind;

// Decodes the fields that all requests for items have.
template <typename Message, typename Request>
void DecodeTarget(const Message& message, Request& request) {
  request.decode_status = RejectUnknownFields(message);
  request.keyspace = message.keyspace();
  switch (message.consistency()) {
    case v1::CONSISTENCY_ONE:
      request.level = ConsistencyLevel::kOne;
      break;
    case v1::CONSISTENCY_ALL:
      request.level = ConsistencyLevel::kAll;
      break;
    case v1::CONSISTENCY_UNSPECIFIED:
    case v1::CONSISTENCY_QUORUM:
      break;
    default:
      request.decode_status.Update(absl::InvalidArgumentError(FormatText(
          "consistency {} is not ONE, QUORUM or ALL", std::to_underlying(message.consistency()))));
  }
}

// A malformed or overflowing `time` becomes 0, which the service layer rejects.
uint64_t DecodeExpiryMicros(const google::protobuf::Timestamp& time) {
  if (time.seconds() < 0 || time.seconds() > kExpirySecondsMax || time.nanos() < 0 ||
      time.nanos() >= std::nano::den)
    return 0;
  return google::protobuf::util::TimeUtil::TimestampToMicroseconds(time);
}

template <typename Message>
OperationRequest DecodeOperation(Kind kind, const Message& message) {
  OperationRequest request{.kind = kind, .key = message.key(), .sort_key = message.sort_key()};
  DecodeTarget(message, request);
  if constexpr (requires { message.ttl(); }) {
    if (message.has_ttl()) {
      request.decode_status.Update(RejectUnknownFields(message.ttl()));
      request.ttl = DecodeTtl(message.ttl());
    }
  }
  if constexpr (requires { message.expire_time(); }) {
    if (message.has_expire_time()) {
      request.decode_status.Update(RejectUnknownFields(message.expire_time()));
      request.expiry_micros = DecodeExpiryMicros(message.expire_time());
    }
  }
  if constexpr (requires { message.request_id(); }) request.request_id = message.request_id();
  if constexpr (requires { message.if_version(); }) {
    request.should_return_previous = message.return_previous();
    if (message.has_if_version()) request.if_version = message.if_version();
  }
  return request;
}

OperationRequest DecodeOneof(v1::Operation& message) {
  if (message.has_get()) return DecodeRequest(*message.mutable_get());
  if (message.has_put()) return DecodeRequest(*message.mutable_put());
  if (message.has_delete_()) return DecodeRequest(*message.mutable_delete_());
  if (message.has_increment()) return DecodeRequest(*message.mutable_increment());
  if (message.has_touch()) return DecodeRequest(*message.mutable_touch());
  if (message.has_probe()) return {.decode_status = RejectUnknownFields(message.probe())};
  return {.decode_status = absl::InvalidArgumentError(
              "the operation is none of get, put, delete, increment, touch and probe")};
}

service::ConditionRequest DecodeCondition(const v1::Condition& message) {
  using Test = replication::Condition::Test;
  const auto make_request = [&](Test test, std::string_view bytes, int64_t number) {
    return service::ConditionRequest{
        message.keyspace(),          message.key(), message.sort_key(), test, bytes, number,
        RejectUnknownFields(message)};
  };
  switch (message.test_case()) {
    case v1::Condition::kVersion:
      return make_request(Test::kVersion, message.version(), 0);
    case v1::Condition::kExists:
      return make_request(Test::kExists, "", message.exists() ? 1 : 0);
    case v1::Condition::kValue:
      return make_request(Test::kValue, message.value(), 0);
    case v1::Condition::kEqualTo:
      return make_request(Test::kEqualTo, "", message.equal_to());
    case v1::Condition::kNotEqualTo:
      return make_request(Test::kNotEqualTo, "", message.not_equal_to());
    case v1::Condition::kLessThan:
      return make_request(Test::kLessThan, "", message.less_than());
    case v1::Condition::kAtMost:
      return make_request(Test::kAtMost, "", message.at_most());
    case v1::Condition::kGreaterThan:
      return make_request(Test::kGreaterThan, "", message.greater_than());
    case v1::Condition::kAtLeast:
      return make_request(Test::kAtLeast, "", message.at_least());
    case v1::Condition::TEST_NOT_SET:
      break;
  }
  service::ConditionRequest request = make_request(Test::kExists, "", 0);
  request.decode_status.Update(
      absl::InvalidArgumentError("it has none of version, exists, value and the comparisons"));
  return request;
}

template <typename Message>
PageRequest DecodePage(const Message& message, auto bounds) {
  PageRequest request{
      .bounds = std::move(bounds), .cursor = message.cursor(), .is_keys_only = message.keys_only()};
  DecodeTarget(message, request);
  if (message.limit() != 0) request.items_max = message.limit();
  return request;
}

}  // namespace

absl::Status MakeUnknownFieldError(const google::protobuf::UnknownFieldSet& unknown_fields) {
  return absl::InvalidArgumentError(FormatText(
      "the request has field {}, which is unknown to this node", unknown_fields.field(0).number()));
}

absl::Status ParseMessage(std::string_view bytes, google::protobuf::MessageLite& message) {
  if (message.ParseFromArray(bytes.data(), bytes.size())) return absl::OkStatus();
  return absl::InvalidArgumentError("the request is malformed, or a name in it is not UTF-8");
}

MessagePrefix TakeLeadingFields(std::string_view bytes, size_t field_count_max) {
  google::protobuf::io::CodedInputStream input(reinterpret_cast<const uint8_t*>(bytes.data()),
                                               bytes.size());
  for (size_t field_count = 0; field_count < field_count_max; ++field_count) {
    if (!google::protobuf::internal::WireFormatLite::SkipField(&input, input.ReadTag()))
      return {bytes, field_count};
  }
  return {bytes.substr(0, input.CurrentPosition()), field_count_max};
}

absl::Status RejectUnknownFieldsRecursively(const google::protobuf::Message& message) {
  const google::protobuf::Reflection& reflection = *message.GetReflection();
  const google::protobuf::UnknownFieldSet& unknown_fields = reflection.GetUnknownFields(message);
  if (!unknown_fields.empty()) return MakeUnknownFieldError(unknown_fields);
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(message, &fields);
  absl::Status status;
  for (const google::protobuf::FieldDescriptor* field : fields) {
    if (field->message_type() == nullptr) continue;
    if (!field->is_repeated()) {
      status.Update(RejectUnknownFieldsRecursively(reflection.GetMessage(message, field)));
      continue;
    }
    for (int i = 0; i < reflection.FieldSize(message, field); ++i) {
      status.Update(
          RejectUnknownFieldsRecursively(reflection.GetRepeatedMessage(message, field, i)));
    }
  }
  return status;
}

OperationRequest DecodeRequest(v1::GetRequest& message) {
  return DecodeOperation(Kind::kGet, message);
}

OperationRequest DecodeRequest(v1::PutRequest& message) {
  OperationRequest request = DecodeOperation(Kind::kPut, message);
  request.value = std::move(*message.mutable_value());

  if (message.if_absent()) {
    if (!message.if_version().empty()) {
      request.decode_status.Update(
          absl::InvalidArgumentError("if_absent and if_version cannot both be met; give one"));
    }
    request.if_version = "";
  }
  return request;
}

OperationRequest DecodeRequest(v1::DeleteRequest& message) {
  return DecodeOperation(Kind::kDelete, message);
}

OperationRequest DecodeRequest(v1::IncrementRequest& message) {
  OperationRequest request = DecodeOperation(Kind::kIncrement, message);
  if (message.has_delta()) request.delta = message.delta();
  if (message.has_min_value()) request.min_value = message.min_value();
  if (message.has_max_value()) request.max_value = message.max_value();
  return request;
}

OperationRequest DecodeRequest(v1::TouchRequest& message) {
  return DecodeOperation(Kind::kTouch, message);
}

OperationRequest DecodeRequest(v1::Operation& message) {
  OperationRequest request = DecodeOneof(message);
  if (absl::Status status = RejectUnknownFields(message); !status.ok())
    request.decode_status = std::move(status);
  return request;
}

service::TransactionRequest DecodeRequest(v1::TransactRequest& message) {
  service::TransactionRequest request{.request_id = message.request_id(),
                                      .decode_status = RejectUnknownFields(message)};
  for (const v1::Condition& condition : message.conditions())
    request.conditions.push_back(DecodeCondition(condition));
  for (v1::Operation& operation : *message.mutable_operations())
    request.operations.push_back(DecodeRequest(operation));
  for (v1::Operation& operation : *message.mutable_else_operations())
    request.else_operations.push_back(DecodeRequest(operation));
  return request;
}

PageRequest DecodeRequest(const v1::QueryRequest& message) {
  return DecodePage(message, service::QueryBounds{message.key(), message.prefix(), message.start(),
                                                  message.end(), message.reverse()});
}

PageRequest DecodeRequest(const v1::ScanRequest& message) {
  return DecodePage(message, service::ScanBounds{message.prefix(), message.segment(),
                                                 std::max(message.segments(), 1U)});
}

}  // namespace gyre::frontend
