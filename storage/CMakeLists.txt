# The formats and interfaces, which protocol code and the simulator use.
add_library(gyre_storage STATIC
  item_key.cc lost_key_ranges.cc record.cc row_cache.cc write_batch.cc)
gyre_source_target(gyre_storage)
target_link_libraries(gyre_storage PUBLIC gyre_runtime absl::flat_hash_map
                      PRIVATE gyre_api gyre_peer_proto PkgConfig::xxhash)

# Their implementation on a real disk.
add_library(gyre_disk STATIC
  rocksdb/bucket_memtable.cc rocksdb/checked_file_system.cc rocksdb/data_directory.cc
  rocksdb/file_watcher.cc rocksdb/recovery/log_recovery.cc rocksdb/recovery/log_scanner.cc
  rocksdb/manifest_checksum.cc rocksdb/max_timestamp_property.cc rocksdb/rocks_database.cc
  rocksdb/rocks_open.cc rocksdb/rocks_options.cc rocksdb/recovery/rocks_salvage.cc
  rocksdb/rocks_sst_writer.cc rocksdb/rocks_stats.cc rocksdb/rocks_store.cc
  rocksdb/recovery/sst_corruption.cc rocksdb/recovery/sst_format.cc 
  rocksdb/space_manager.cc rocksdb/wal_sync_marker.cc)
gyre_source_target(gyre_disk)
target_link_libraries(gyre_disk PUBLIC gyre_storage PRIVATE RocksDB::rocksdb absl::btree absl::strings protobuf::libprotobuf)
