#include "cache/Store.h"

#include <sys/stat.h>

#include <thread>

#include <gtest/gtest.h>

#include "tests/cache/Folder.h"
#include "tests/cache/Samples.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

struct Stored : testing::Test {
  Stored() { store.publish(entry); }

  auto filesInCache() const { return std::distance(fs::directory_iterator(cache), {}); }

  Entry publishAnother(const std::string &compiler) const {
    Entry another = makeEntry(Key(sampleRequest(), {compiler}), sampleImage());
    store.publish(another);
    return another;
  }

  void expectAMissThatHeals() const {
    EXPECT_FALSE(store.find(key));
    EXPECT_TRUE(store.list().at(0).at("manifest").is_null());
    store.publish(entry);
    EXPECT_TRUE(store.find(key));
    EXPECT_EQ(filesInCache(), 1);
  }

  Folder folder;
  fs::path cache = folder / "new/cache";
  Store store{cache};
  Key key{sampleRequest(), {"compiler", "assembler", ""}};
  Entry entry = makeEntry(key, sampleImage());
  fs::path path = store.pathOf(entry);
};

TEST_F(Stored, ReadsBackWhatWasPublished) {
  const auto found = store.find(key);
  ASSERT_TRUE(found);
  EXPECT_EQ(serialize(found->image), serialize(sampleImage()));
  EXPECT_EQ(readFile(path / "kernel.ptx"), ".version 8.0\n");
  EXPECT_EQ(nlohmann::json::parse(readFile(path / "manifest.json")).at("format"), 1);
}

TEST_F(Stored, AnEmptyHalvedOrMissingFileIsAMiss) {
  for (const char *name : {"manifest.json", "kernel.cubin", "kernel.ptx"}) {
    SCOPED_TRACE(name);
    fs::resize_file(path / name, fs::file_size(path / name) / 2);
    expectAMissThatHeals();
    fs::resize_file(path / name, 0);
    expectAMissThatHeals();
    fs::remove(path / name);
    EXPECT_FALSE(store.refresh(entry));
    expectAMissThatHeals();
  }
}

TEST_F(Stored, APipeInAFilesPlaceIsAMiss) {
  fs::remove(path / "kernel.ptx");
  mkfifo((path / "kernel.ptx").c_str(), S_IRWXU);
  expectAMissThatHeals();
}

TEST_F(Stored, ADeeplyNestedManifestIsAMiss) {
  writeFile(path / "manifest.json", R"({"format": 1, "checksum": "", "a": )" +
                                        std::string(1'000'000, '[') + std::string(1'000'000, ']') +
                                        "}");
  expectAMissThatHeals();
}

TEST_F(Stored, AManifestCannotNameAFileOutsideItsEntry) {
  writeFile(cache / "outside", "secret");
  entry.image.files["../outside"] = "secret";
  writeFile(path / "manifest.json", makeEntry(key, entry.image).manifest);
  EXPECT_FALSE(store.find(key));
  store.prune(0);
  EXPECT_EQ(readFile(cache / "outside"), "secret");
}

TEST_F(Stored, SomeoneElsesFilesAreNeverDeleted) {
  const std::array theirs{folder.write(path / "kernel.sass", "theirs"),
                          folder.write(cache / "notes/manifest.json", "theirs"),
                          folder.write(cache / "a-cpu-0123456789abcdef-01234567", "theirs"),
                          folder.write("elsewhere/kernel.ptx", "theirs")};
  fs::create_directory_symlink(folder / "elsewhere", cache / "b-cpu-0123456789abcdef-01234567");

  writeFile(path / "kernel.cubin", "damage");
  store.publish(entry);
  EXPECT_TRUE(store.find(key));
  EXPECT_EQ(store.prune(0).removed, std::vector{entry.name});
  store.publish(entry);
  EXPECT_TRUE(store.find(key));

  for (const char *name : {"a-cpu-0123456789abcdef-01234567", "b-cpu-0123456789abcdef-01234567"}) {
    entry.name = name;
    EXPECT_THROW(store.publish(entry), std::system_error);
  }
  for (const fs::path &file : theirs)
    EXPECT_EQ(readFile(file), "theirs");
}

TEST_F(Stored, TheLeastRecentlyUsedGoFirst) {
  const auto now = fs::file_time_type::clock::now();
  const Entry older = publishAnother("older"), newer = publishAnother("newer");
  fs::last_write_time(path, now - 3h);
  fs::last_write_time(store.pathOf(older), now - 2h);
  fs::last_write_time(store.pathOf(newer), now - 1h);
  store.refresh(entry);

  const Trimmed all = store.trim(UINTMAX_MAX);
  EXPECT_TRUE(store.trim(all.bytesLeft).removed.empty());
  EXPECT_EQ(store.trim(all.bytesLeft - 1).removed, std::vector{older.name});
  EXPECT_EQ(store.trim(0, newer.name).removed, std::vector{entry.name});
  EXPECT_EQ(filesInCache(), 1);
}

TEST_F(Stored, PruningRemovesDamageAndAbandonedDrafts) {
  const Entry damaged = publishAnother("damaged");
  writeFile(store.pathOf(damaged) / "kernel.ptx", "");
  const fs::path live = folder.write(cache / ".draft-0000000000000000/kernel.ptx", "");
  const fs::path dead =
      folder.write(cache / ".draft-1111111111111111/kernel.ptx", "").parent_path();
  fs::last_write_time(dead, fs::file_time_type::clock::now() - 2h);

  EXPECT_EQ(store.prune(UINTMAX_MAX).removed, std::vector{damaged.name});
  EXPECT_TRUE(fs::exists(live));
  EXPECT_FALSE(fs::exists(dead));
  EXPECT_TRUE(store.find(key));
}

TEST_F(Stored, WritersThatEvictEachOtherAllSucceed) {
  std::vector<std::jthread> writers(8);
  for (std::jthread &writer : writers)
    writer = std::jthread([&] {
      for (int round = 0; round < 50; ++round) {
        EXPECT_NO_THROW(store.publish(entry));
        store.trim(0);
      }
    });
}

TEST_F(Stored, NoFlippedBitChangesTheImage) {
  for (const char *name : {"manifest.json", "kernel.cubin"}) {
    const std::string intact = readFile(path / name);
    for (size_t at = 0; at < intact.size(); ++at) {
      std::string damaged = intact;
      damaged[at] ^= 1;
      writeFile(path / name, damaged);
      // A float's last digit can change without changing its value.
      if (const auto found = store.find(key))
        EXPECT_EQ(serialize(found->image), serialize(entry.image)) << name << " at " << at;
    }
    writeFile(path / name, intact);
  }
}

TEST_F(Stored, AnEntryUnderAnotherKeysNameIsAMiss) {
  const Key other(sampleRequest(), {"another compiler", "assembler", ""});
  fs::rename(path, cache / other.entryName());
  EXPECT_FALSE(store.find(other));
}

TEST_F(Stored, WithNoCompilerAnyBuildServesButNoOtherProcessor) {
  EXPECT_TRUE(store.find(Key(sampleRequest(), {})));
  EXPECT_FALSE(store.find(Key(sampleRequest(), {.processor = "another"})));
}

TEST_F(Stored, WithNoCompilerEachRequestIsFoundWhateverBuiltTheOthers) {
  const auto keyOf = [](int number, const Builds &builds) {
    Request request = sampleRequest();
    request.constants["N"] = number;
    return Key(request, builds);
  };
  for (int number = 0; number < 6; ++number)
    store.publish(makeEntry(keyOf(number, {std::to_string(number % 3)}), sampleImage()));
  for (int number = 0; number < 6; ++number)
    EXPECT_TRUE(
        store.find(keyOf(number, {})).value().name.starts_with(keyOf(number, {}).requestName()));
  EXPECT_FALSE(store.find(keyOf(6, {})));
}

TEST_F(Stored, WithNoCompilerTheLastBuildServesInACopyToo) {
  for (const char *compiler : {"c", "a", "d", "b", "e"}) {
    const Entry last = publishAnother(compiler);
    fs::copy(cache, folder / compiler, fs::copy_options::recursive);
    store.refresh(entry);
    for (const Store &each : {store, Store(folder / compiler)})
      EXPECT_EQ(each.find(Key(sampleRequest(), {})).value().name, last.name);
  }
}

TEST_F(Stored, AnEntryWithNoDateOpensAndCountsAsTheOldest) {
  auto manifest = nlohmann::json::parse(entry.manifest);
  manifest.erase("compiled_at");
  manifest.erase("checksum");
  manifest["checksum"] = hash(toText(manifest));
  const Entry dated = publishAnother("dated");
  writeFile(path / kManifest, toText(manifest));
  EXPECT_TRUE(store.find(key));
  EXPECT_EQ(store.find(Key(sampleRequest(), {})).value().name, dated.name);
}

TEST_F(Stored, OnlyOtherBuildsOfOneRequestForOneProcessorAreRivals) {
  Request other = sampleRequest();
  other.constants["N"] = 1;
  store.publish(makeEntry(Key(other, {"later"}), sampleImage()));
  store.publish(makeEntry(Key(sampleRequest(), {"later", "", "another processor"}), sampleImage()));
  publishAnother("later");
  store.removeRivals(Key(sampleRequest(), {}), entry);
  EXPECT_EQ(store.find(Key(sampleRequest(), {})).value().name, entry.name);
  EXPECT_EQ(filesInCache(), 3);
}

TEST_F(Stored, RacingWritersAllSucceed) {
  for (int round = 0; round < 20; ++round) {
    fs::remove_all(cache);
    std::vector<std::jthread> writers(8);
    for (std::jthread &writer : writers)
      writer = std::jthread([&] {
        EXPECT_NO_THROW(store.publish(entry));
        EXPECT_TRUE(store.find(key));
      });
    writers.clear();
    EXPECT_EQ(filesInCache(), 1);
  }
}

TEST_F(Stored, ListsEntriesAndNothingElse) {
  folder.write(cache / "notes/todo.txt", "");
  const nlohmann::json entries = store.list();
  ASSERT_EQ(entries.size(), 1U);
  EXPECT_EQ(entries[0]["name"], entry.name);
  EXPECT_EQ(entries[0]["bytes"], entry.manifest.size() + 13 + 7);
  EXPECT_TRUE(Store(folder / "absent").list().empty());
}

TEST_F(Stored, WritesNothingOutsideTheEntry) {
  entry.image.files["../stray"] = "";
  EXPECT_THROW(store.publish(entry), std::system_error);
  EXPECT_EQ(filesInCache(), 1);
}

} // namespace
} // namespace kiln::test
