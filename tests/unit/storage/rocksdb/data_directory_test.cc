#include "storage/rocksdb/data_directory.h"

#include "tests/unit/storage/support.h"

namespace gyre::storage {
namespace {

using testing::HasSubstr;

class DataDirectoryTest : public testing::Test {
 protected:
  std::unique_ptr<DataDirectory> OpenDirectory() { return DataDirectory::Open(path_).value(); }
  std::string GetOpenError() { return std::string(DataDirectory::Open(path_).status().message()); }

  TemporaryDirectory directory_;
  const fs::path path_ = directory_.GetPath() / "new" / "node";
};

TEST_F(DataDirectoryTest, IsOwnerOnlyAndPersistsMetadataFiles) {
  EXPECT_EQ(OpenDirectory()->LoadFile("identity").value(), "");
  EXPECT_EQ(fs::status(path_).permissions(), fs::perms::owner_all);
  ASSERT_TRUE(OpenDirectory()->SaveFile("identity", "a long first version").ok());
  ASSERT_TRUE(OpenDirectory()->SaveFile("identity", "second").ok());
  WriteFile(path_ / "identity.doc.new", "left by a crash");
  EXPECT_EQ(OpenDirectory()->LoadFile("identity").value(), "second");
}

TEST_F(DataDirectoryTest, IsLockedExclusively) {
  auto first = OpenDirectory();
  EXPECT_THAT(GetOpenError(), HasSubstr("in use"));
  first.reset();
  EXPECT_EQ(GetOpenError(), "");
}

TEST_F(DataDirectoryTest, RejectsNewerFormatWithoutModifyingIt) {
  OpenDirectory();
  const std::string newer = std::to_string(kFormatVersion + 1);
  WriteFile(path_ / "FORMAT", newer);
  EXPECT_THAT(GetOpenError(), HasSubstr("run a newer Gyre"));
  EXPECT_EQ(ReadFile(path_ / "FORMAT"), newer);
}

TEST_F(DataDirectoryTest, KeepsTheOldestFormatUntilItIsRaised) {
  EXPECT_TRUE(OpenDirectory()->RaiseFormat(1).ok());
  EXPECT_EQ(ReadFile(path_ / "FORMAT"), "1\n");
  for (const int version : {3, 2}) EXPECT_TRUE(OpenDirectory()->RaiseFormat(version).ok());
  EXPECT_EQ(ReadFile(path_ / "FORMAT"), "3\n");
}

TEST_F(DataDirectoryTest, RepairsFormatFileFromItsCopy) {
  ASSERT_TRUE(OpenDirectory()->RaiseFormat(kFormatVersion).ok());
  const std::string current = ReadFile(path_ / "FORMAT");
  for (const char* contents : {"nonsense", "0\n"}) {
    WriteFile(path_ / "FORMAT", contents);
    EXPECT_EQ(GetOpenError(), "");
    EXPECT_EQ(ReadFile(path_ / "FORMAT"), current);
  }
  fs::remove(path_ / "FORMAT");
  EXPECT_EQ(GetOpenError(), "");
  for (const char* file : {"FORMAT", "FORMAT.copy"}) WriteFile(path_ / file, "nonsense");
  EXPECT_THAT(GetOpenError(), HasSubstr("does not hold a format version"));
}

TEST_F(DataDirectoryTest, DetectsDeletionOrReplacement) {
  const auto directory = OpenDirectory();
  EXPECT_TRUE(directory->VerifyNotReplaced().ok());
  fs::rename(path_, directory_.GetPath() / "moved");
  EXPECT_TRUE(absl::IsDataLoss(directory->VerifyNotReplaced()));
  fs::copy(directory_.GetPath() / "moved", path_);
  EXPECT_TRUE(absl::IsDataLoss(directory->VerifyNotReplaced()));
}

TEST_F(DataDirectoryTest, RejectsUnrelatedNonEmptyDirectory) {
  fs::create_directories(path_ / "photos");
  EXPECT_THAT(GetOpenError(), HasSubstr("neither empty nor a Gyre data directory"));
  EXPECT_EQ(std::distance(fs::directory_iterator(path_), {}), 1);
  fs::rename(path_ / "photos", path_ / "lost+found");
  EXPECT_EQ(GetOpenError(), "");
}

TEST_F(DataDirectoryTest, DetectsCorruptionOfBothMetadataCopies) {
  const auto directory = OpenDirectory();
  ASSERT_TRUE(directory->SaveFile("ring", "some bytes").ok());
  const fs::path file = path_ / "ring.doc";
  const std::string original = ReadFile(file);
  fs::remove(path_ / "ring.doc.copy");
  for (size_t offset = 0; offset < original.size(); ++offset) {
    WriteFile(file, original.substr(0, offset));
    EXPECT_TRUE(absl::IsDataLoss(directory->LoadFile("ring").status()))
        << "truncated at " << offset;
    WriteFile(file, original);
    FlipByte(file, offset);
    EXPECT_TRUE(absl::IsDataLoss(directory->LoadFile("ring").status())) << "flipped " << offset;
  }
  fs::rename(file, path_ / "ring.doc.copy");
  EXPECT_TRUE(absl::IsDataLoss(directory->LoadFile("ring").status()));
}

TEST_F(DataDirectoryTest, RepairsEitherMetadataCopyFromTheOther) {
  const auto directory = OpenDirectory();
  ASSERT_TRUE(directory->SaveFile("ring", "some bytes").ok());
  const std::string original = ReadFile(path_ / "ring.doc");
  for (const char* file : {"ring.doc", "ring.doc.copy"}) {
    FlipByte(path_ / file, original.size() - 1);
    EXPECT_EQ(directory->LoadFile("ring").value(), "some bytes");
    EXPECT_EQ(ReadFile(path_ / file), original);
    fs::remove(path_ / file);
    EXPECT_EQ(directory->LoadFile("ring").value(), "some bytes");
    EXPECT_EQ(ReadFile(path_ / file), original);
  }
}

TEST_F(DataDirectoryTest, KeepsFirstQuarantinedStore) {
  const auto directory = OpenDirectory();
  for (const char* contents : {"original store", "partially rebuilt store"}) {
    fs::create_directory(directory->GetStorePath());
    WriteFile(directory->GetStorePath() / "file", contents);
    ASSERT_TRUE(directory->QuarantineStore().ok());
    EXPECT_FALSE(fs::exists(directory->GetStorePath()));
    EXPECT_EQ(ReadFile(path_ / "db.damaged" / "file"), "original store");
  }
  ASSERT_TRUE(directory->DeleteQuarantinedStore().ok());
  EXPECT_FALSE(fs::exists(path_ / "db.damaged"));
}

}  // namespace
}  // namespace gyre::storage
