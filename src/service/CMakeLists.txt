add_library(gyre_service STATIC
  admin/admin_handlers.cc admin/dry_run.cc admin/hot_keys_admin.cc admin/keyspace_admin.cc
  admin/reports.cc admin/token_admin.cc admin/upgrade_admin.cc admission/admission_controller.cc
  admission/fair_scheduler.cc cursor.cc operation_stream.cc requests.cc session.cc
  transaction_request.cc)
gyre_source_target(gyre_service)
target_link_libraries(gyre_service PUBLIC gyre_api gyre_api_proto gyre_node gyre_plan gyre_security)
