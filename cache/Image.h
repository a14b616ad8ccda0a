// The two values that cross between the runtime and the compiler: what is asked for, and what
// comes back. Both are plain data, so the runtime knows nothing of MLIR.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <nlohmann/json.hpp>

namespace kiln {

struct SourceFile {
  std::string path; ///< Shown in diagnostics only; no part of any key.
  std::string text;
};

/// The compiler chooses the row, since only it knows the defaults of a kernel's constants.
struct ScheduleTable {
  std::string path; ///< As a source's.
  nlohmann::json rows;
};

/// What a schedule table decides.
struct Row {
  nlohmann::json constants = nlohmann::json::object();
  nlohmann::json schedule = nlohmann::json::object();
};

/// Everything that a compile depends on. The compiler opens no source file of its own.
struct Request {
  std::string module;                        ///< The entry of `sources` that holds the kernels.
  std::map<std::string, SourceFile> sources; ///< By module name: the file and all that it imports.
  nlohmann::json constants = nlohmann::json::object(); ///< These win over the table's.
  std::optional<nlohmann::json> schedule;              ///< Replaces the table's.
  std::optional<ScheduleTable> table;
  std::string target;
  /// For a module of the library, what was asked for before tuning had a say. That is enough to
  /// make the request again for another target. It is no part of any key.
  nlohmann::json variant;
};

/// A kernel takes one block of bytes that holds all its arguments. A scalar lies at `offset`. A
/// view lies there as `{void *data; int64_t extents[rank]; int64_t strides[rank];}`, with strides
/// in elements and extents below 2^31.
struct Parameter {
  std::string name;
  std::string dtype; ///< As the tile language spells it: "bf16", "f32", "i32".
  int rank = 0;      ///< Zero for a scalar.
  bool written = false;
  bool strided = false; ///< If not, the last stride must be 1.
  int alignment = 1;    ///< In bytes, of the data and the outer strides, beyond an element's own.
  int offset = 0;
  bool read = false;        ///< A view may be neither read nor written, if only its shape is used.
  bool wholeChunks = false; ///< The bytes of a row must be a multiple of `alignment` too.
};

/// A 128-byte TMA descriptor that the launcher encodes from a view into the argument block.
struct TensorMap {
  int parameter = 0;    ///< Index into `Kernel::parameters`.
  std::vector<int> box; ///< Elements moved at once, for each axis in the view's own order.
  int swizzleBytes = 0; ///< 32, 64 or 128.
  int offset = 0;
  /// If not -1, this axis has only the box's extent, and a new outermost axis with the same stride
  /// says where that stretch starts. A kernel can then end the tensor at any row.
  int slidingAxis = -1;
};

/// How to launch one kernel. Every kernel is persistent: a GPU runs one block of `threads` threads
/// on each multiprocessor, and the CPU calls `void name(const void *arguments, void *scratch)` once
/// on each of any number of threads.
struct Kernel {
  std::string name;
  std::vector<Parameter> parameters;
  std::vector<TensorMap> tensorMaps;
  /// Where the block holds the address of a zeroed `uint32_t` that tickets are drawn from, or -1.
  /// On Hopper that address may be null, and each block then takes every n-th ticket.
  int ticketCounterOffset = -1;
  int argumentBytes = 0; ///< The block is aligned to 64 bytes.
  int threads = 1;
  bool sharesMultiprocessor = false; ///< If so, each runs as many blocks as fit on it.
  /// It waits by itself for the stream's previous kernel, so it may be launched before that ends.
  bool startsEarly = false;
  /// Where the block holds a `uint32_t` that puts that wait off until the kernel ends, or -1. It
  /// then works beside all the kernels back to the last one that waited first.
  int overlapOffset = -1;
  /// Dynamic shared memory on a GPU; on the CPU each thread's `scratch`, aligned to 64 bytes.
  int64_t sharedBytes = 0;
  int registers = 0; ///< This and the next two are the assembler's report, where one ran.
  int spillBytes = 0;
  bool serializedMma = false;
};

/// On the CPU, the ticket counter is the start of this, by which a kernel prints, fails and waits.
struct CpuHost {
  /// The first three add their word to the calling thread's text, and the next two end that.
  // NOLINTNEXTLINE(*-enum-size)
  enum Message : int64_t { kCharacter, kInteger, kFloat, kPrint, kFail, kYield };

  uint32_t tickets = 0;
  void (*receive)(CpuHost *, Message, int64_t word) = nullptr;
};

/// A `dot` of the source, once for each way that it is reached, and what became of it.
struct Dot {
  std::vector<std::string>
      places; ///< Such as "softmax.tile:45", and then each call that led there.
  std::string lhs, rhs, accumulator;
  std::map<std::string, int> instructions; ///< How often each is in the code. None on the CPU.
};

/// All the kernels of one source file, compiled for one target. Immutable once built.
struct Image {
  std::vector<Kernel> kernels;
  std::vector<Dot> dots;
  nlohmann::json constants = nlohmann::json::object(); ///< As compiled, with defaults filled in.
  nlohmann::json schedule = nlohmann::json::object();  ///< As compiled.
  Row row; ///< The table's, without the constants that the request gave.
  std::map<std::string, std::string> files; ///< "kernel.ttir", "kernel.ptx" and so on.
  std::string loadable; ///< The file to load: "kernel.cubin", ".ptx", ".hsaco" or ".so".
  std::map<std::string, double> phaseMilliseconds; ///< A manifest's "stage_milliseconds".
  std::vector<std::string> warnings;
  std::vector<std::string> remarks; ///< On what is slow, each with its place in the source.
};

// The readers below throw `std::exception` on anything malformed.

void to_json(nlohmann::json &json, const Request &request);
void from_json(const nlohmann::json &json, Request &request);
void to_json(nlohmann::json &json, const Kernel &kernel);
void from_json(const nlohmann::json &json, Kernel &kernel);
void to_json(nlohmann::json &json, const Dot &dot);
void from_json(const nlohmann::json &json, Dot &dot);

/// An image's JSON form holds all but its `files`.
void to_json(nlohmann::json &json, const Image &image);
void from_json(const nlohmann::json &json, Image &image);

/// One line of JSON, whose "files" gives each file's size, and then the files in order of name.
std::string serialize(const Image &image);
Image deserializeImage(std::string_view bytes);

/// JSON as text. Bytes that are not UTF-8, as in a Latin-1 comment or path, become U+FFFD.
std::string toText(const nlohmann::json &json, int indent = -1);

/// Refuses nesting so deep that copying or printing the result would overflow the stack.
nlohmann::json fromText(std::string_view text);

} // namespace kiln
