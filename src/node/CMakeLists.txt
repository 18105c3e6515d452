add_library(gyre_node STATIC
  cluster/clock_monitor.cc cluster/cluster_view.cc cluster/inspection.cc
  cluster/membership_lifecycle.cc cluster/propagation.cc cluster/retention_monitor.cc
  cluster/rollback_check.cc
  cluster/seed_discovery.cc cluster/topology_coordinator.cc identity.cc metrics/hot_keys.cc
  metrics/rate_tracker.cc metrics/request_metrics.cc node.cc shard.cc supervisor.cc)
gyre_source_target(gyre_node)
target_link_libraries(gyre_node PUBLIC gyre_replication)
