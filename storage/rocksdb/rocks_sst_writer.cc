#include "storage/rocksdb/rocks_sst_writer.h"

#include <rocksdb/sst_file_writer.h>

#include "storage/rocksdb/rocks_status.h"

namespace gyre::storage {
namespace {

class SstWriter : public FileWriter {
 public:
  SstWriter(const RocksDatabase& database, const SpaceManager& space_manager, std::string path)
      : db_(database.GetDb()),
        space_manager_(space_manager),
        env_(database.GetEnv()),
        path_(std::move(path)),
        writer_(rocksdb::EnvOptions(db_.GetDBOptions()), db_.GetOptions(), nullptr,
                /*invalidate_page_cache=*/false) {}
  ~SstWriter() override {
    if (is_open_) env_->DeleteFile(path_).PermitUncheckedError();
  }

  absl::Status AddRecord(std::string_view key, std::string_view record) override {
    if (space_manager_.GetDiskSpace() != DiskSpace::kSufficient)
      return absl::ResourceExhaustedError("disk full");
    rocksdb::Status status;
    if (!std::exchange(is_open_, true)) status = writer_.Open(path_);
    return ConvertRocksStatus(status.ok() ? writer_.Put(key, record) : status);
  }

  absl::Status IngestFile() override {
    rocksdb::IngestExternalFileOptions options;
    options.move_files = true;
    options.verify_checksums_before_ingest = true;
    options.write_global_seqno = false;
    options.allow_blocking_flush = false;
    if (const rocksdb::Status finish_status = writer_.Finish(); !finish_status.ok())
      return ConvertRocksStatus(finish_status);
    rocksdb::Status status = db_.IngestExternalFile({path_}, options);
    if (status.IsInvalidArgument()) {
      // The file overlaps the memtable. Ingestion blocks all writes while it flushes the memtable,
      // so flush most of it beforehand.
      options.allow_blocking_flush = true;
      status = db_.Flush(rocksdb::FlushOptions());
      if (status.ok()) status = db_.IngestExternalFile({path_}, options);
    }
    return ConvertRocksStatus(status);
  }

 private:
  rocksdb::DB& db_;
  const SpaceManager& space_manager_;
  const std::shared_ptr<rocksdb::Env> env_;
  const std::string path_;
  rocksdb::SstFileWriter writer_;
  bool is_open_ = false;
};

}  // namespace

std::unique_ptr<FileWriter> MakeSstWriter(const RocksDatabase& database,
                                          const SpaceManager& space_manager, std::string path) {
  return std::make_unique<SstWriter>(database, space_manager, std::move(path));
}

}  // namespace gyre::storage
