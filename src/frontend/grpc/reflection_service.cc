#include "src/frontend/grpc/reflection_service.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "google/protobuf/descriptor.pb.h"
#include "grpc/health/v1/health.pb.h"
#include "grpc/reflection/v1alpha/reflection.pb.h"
#include "gyre/v1/admin.pb.h"

namespace gyre::frontend {
namespace {

using google::protobuf::DescriptorPool;
using google::protobuf::FileDescriptor;
using Request = grpc::reflection::v1alpha::ServerReflectionRequest;
using Response = grpc::reflection::v1alpha::ServerReflectionResponse;

constexpr size_t kRequestBytesMax = 4096;

void ListServices(Response& response) {
  for (const google::protobuf::Descriptor* message :
       {v1::GetRequest::descriptor(), v1::InitRequest::descriptor(),
        grpc::health::v1::HealthCheckRequest::descriptor(), Request::descriptor()}) {
    response.mutable_list_services_response()->add_service()->set_name(
        message->file()->service(0)->full_name());
  }
}

void AddFileWithImports(const FileDescriptor& root, Response& response) {
  std::vector<const FileDescriptor*> files = {&root};
  for (size_t i = 0; i < files.size(); ++i) {
    google::protobuf::FileDescriptorProto file;
    files[i]->CopyTo(&file);
    files[i]->CopyJsonNameTo(&file);
    response.mutable_file_descriptor_response()->add_file_descriptor_proto(
        file.SerializeAsString());
    for (int k = 0; k < files[i]->dependency_count(); ++k) {
      if (!std::ranges::contains(files, files[i]->dependency(k)))
        files.push_back(files[i]->dependency(k));
    }
  }
}

Response BuildResponse(const Request& request) {
  Response response;
  response.set_valid_host(request.host());
  *response.mutable_original_request() = request;
  const DescriptorPool& pool = *DescriptorPool::generated_pool();
  const FileDescriptor* file = request.has_file_by_filename()
                                   ? pool.FindFileByName(request.file_by_filename())
                               : request.has_file_containing_symbol()
                                   ? pool.FindFileContainingSymbol(request.file_containing_symbol())
                                   : nullptr;
  if (file != nullptr) {
    AddFileWithImports(*file, response);
  } else if (request.has_list_services()) {
    ListServices(response);
  } else if (pool.FindMessageTypeByName(request.all_extension_numbers_of_type()) != nullptr) {
    // No message of these services has extensions.
    response.mutable_all_extension_numbers_response()->set_base_type_name(
        request.all_extension_numbers_of_type());
  } else {
    response.mutable_error_response()->set_error_code(
        std::to_underlying(absl::StatusCode::kNotFound));
    response.mutable_error_response()->set_error_message("no such file, symbol or extension");
  }
  return response;
}

}  // namespace

bool IsReflectionPath(std::string_view path) {
  return path == "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo" ||
         path == "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo";
}

Task<absl::Status> HandleReflectionCall(ServerCall& call) {
  service::Session& session = call.GetSession();
  while (true) {
    const absl::StatusOr<std::optional<size_t>> size =
        co_await call.GetStream().ReadMessageSize({});
    if (!size.ok() || !size->has_value()) co_return size.status();
    Request request;
    absl::Status status = session.Authenticate();
    if (status.ok()) status = co_await call.ParseRequest(request, kRequestBytesMax);
    if (!status.ok()) co_return status;
    call.GetStream().SendMessage(BuildResponse(request));
    session.SetReservedBytes(call.GetStream().CountUnsentBytes());
    co_await call.WaitUntilSent();
    session.SetReservedBytes(0);
  }
}

}  // namespace gyre::frontend
