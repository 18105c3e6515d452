add_library(gyre_replication STATIC
  coordinator/coordinator.cc coordinator/expiry.cc coordinator/intent_resolver.cc
  coordinator/item_update.cc coordinator/outcome.cc coordinator/proposer.cc
  coordinator/read_coalescer.cc coordinator/read_modify_write_executor.cc
  coordinator/request_id_clock.cc coordinator/scan_coordinator.cc
  coordinator/transaction_coordinator.cc coordinator/transaction_evaluation.cc
  coordinator/update_history.cc
  maintenance/expired_item_collector.cc maintenance/range_stats_collector.cc
  maintenance/range_stats_store.cc maintenance/result_row_collector.cc
  maintenance/space_reclaimer.cc quorum/peer_batcher.cc
  quorum/quorum_client.cc quorum/quorum_tracker.cc quorum/replica_selector.cc
  rebalance/range_streamer.cc rebalance/range_synchronizer.cc rebalance/rebalance_executor.cc
  repair/anti_entropy_service.cc repair/consistency_check.cc repair/lost_key_restorer.cc
  repair/repair_scan_handler.cc repair/replica_comparator.cc replica/local_scan.cc
  replica/local_store.cc replica/lost_key_table.cc replica/range_iterator.cc replica/replica.cc
  replica/replica_request_log.cc
  replica/tombstone_run_cache.cc replica/tombstone_run_recorder.cc replica/write_queue.cc
  intent.cc request_log.cc ring_view.cc watermarks.cc wire.cc)
gyre_source_target(gyre_replication)
target_link_libraries(gyre_replication PUBLIC gyre_api gyre_messaging gyre_storage
                      PRIVATE absl::time)
# In a vector of Result<ItemResult>, GCC takes a moved-from absl::Status for a string's pointer.
target_compile_options(gyre_replication PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-free-nonheap-object>)
