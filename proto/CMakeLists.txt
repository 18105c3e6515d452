# gyre_proto_library(NAME [MESSAGES file...] [SERVICES file...] [ROOT directory]): generated code for
# .proto files under ROOT. Only a library with SERVICES depends on gRPC.
function(gyre_proto_library name)
  cmake_parse_arguments(arg "" "ROOT" "MESSAGES;SERVICES" ${ARGN})
  if(NOT arg_ROOT)
    set(arg_ROOT ${CMAKE_CURRENT_SOURCE_DIR})
  endif()
  set(out ${PROJECT_BINARY_DIR}/generated)
  file(MAKE_DIRECTORY ${out})
  add_library(${name} STATIC)
  foreach(file IN LISTS arg_MESSAGES arg_SERVICES)
    string(REGEX REPLACE "\\.proto$" "" stem ${out}/${file})
    set(outputs ${stem}.pb.cc ${stem}.pb.h)
    set(flags --cpp_out=${out})
    if(file IN_LIST arg_SERVICES)
      list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
      list(APPEND flags --grpc_out=${out}
           --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>)
    endif()
    add_custom_command(OUTPUT ${outputs}
                       COMMAND protobuf::protoc -I${arg_ROOT} ${flags} ${file}
                       DEPENDS ${arg_ROOT}/${file} VERBATIM)
    target_sources(${name} PRIVATE ${outputs})
  endforeach()
  target_include_directories(${name} SYSTEM PUBLIC $<BUILD_INTERFACE:${out}>)
  target_link_libraries(${name} PUBLIC protobuf::libprotobuf)
  if(arg_SERVICES)
    target_link_libraries(${name} PUBLIC gRPC::grpc++)
  endif()
endfunction()

gyre_proto_library(gyre_api_proto SERVICES gyre/v1/kv.proto gyre/v1/admin.proto)
gyre_proto_library(gyre_backup_proto MESSAGES gyre/internal/backup.proto)
gyre_proto_library(gyre_standard_proto
                   MESSAGES grpc/health/v1/health.proto grpc/reflection/v1alpha/reflection.proto)
gyre_proto_library(gyre_membership_proto
                   MESSAGES gyre/internal/cluster.proto gyre/internal/gossip.proto)
gyre_proto_library(gyre_peer_proto MESSAGES gyre/internal/peer.proto gyre/internal/stored.proto)
target_link_libraries(gyre_peer_proto PUBLIC gyre_membership_proto)
gyre_proto_library(gyre_transport_proto MESSAGES gyre/internal/transport.proto)
target_link_libraries(gyre_transport_proto PUBLIC gyre_peer_proto)
