#pragma once

// Converts the bytes and messages of the public API to the requests of the service layer.

#include <string_view>

#include "gyre/v1/kv.pb.h"
#include "src/service/transaction_request.h"

namespace gyre::frontend {

// An unknown field from a later API version may be a write condition, so it must not be ignored.
absl::Status MakeUnknownFieldError(const google::protobuf::UnknownFieldSet& unknown_fields);

// Does not examine nested messages.
template <typename Message>
absl::Status RejectUnknownFields(const Message& message) {
  static const google::protobuf::Reflection* const kReflection = Message::GetReflection();
  const google::protobuf::UnknownFieldSet& unknown_fields = kReflection->GetUnknownFields(message);
  return unknown_fields.empty() ? absl::OkStatus() : MakeUnknownFieldError(unknown_fields);
}

// Too slow for the KeyValue service, which calls RejectUnknownFields on each nested message.
absl::Status RejectUnknownFieldsRecursively(const google::protobuf::Message& message);

// Returns INVALID_ARGUMENT if `bytes` is malformed.
absl::Status ParseMessage(std::string_view bytes, google::protobuf::MessageLite& message);

// A prefix of an encoded message that consists of whole fields, and so is itself a message.
struct MessagePrefix {
  std::string_view bytes;
  size_t field_count = 0;
};
// Returns the first `field_count_max` fields of `bytes`, or all of `bytes` if there are fewer or it
// is malformed. A parsed field can take 80 times its encoded size, so this bounds a parse.
MessagePrefix TakeLeadingFields(std::string_view bytes, size_t field_count_max);

// Estimates the memory of a parsed batch or stream message whose encoded size is `bytes`.
constexpr size_t EstimateParsedBytes(size_t bytes, size_t operation_count) {
  return bytes + operation_count * 160;
}

// The result refers to `message`, and takes its value. An error becomes its `decode_status`.
service::OperationRequest DecodeRequest(v1::GetRequest& message);
service::OperationRequest DecodeRequest(v1::PutRequest& message);
service::OperationRequest DecodeRequest(v1::DeleteRequest& message);
service::OperationRequest DecodeRequest(v1::IncrementRequest& message);
service::OperationRequest DecodeRequest(v1::TouchRequest& message);
service::OperationRequest DecodeRequest(v1::Operation& message);
service::TransactionRequest DecodeRequest(v1::TransactRequest& message);
service::PageRequest DecodeRequest(const v1::QueryRequest& message);
service::PageRequest DecodeRequest(const v1::ScanRequest& message);

}  // namespace gyre::frontend
