// However kilnc misbehaves, the caller gets an error and lives on.
#include "runtime/Images/Compiler.h"

#include <sys/wait.h>

#include <csignal>

#include <gmock/gmock.h>

#include "runtime/Support/Error.h"
#include "runtime/Support/Settings.h"
#include "tests/cache/Folder.h"
#include "tests/cache/Samples.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

struct StandIn : testing::Test {
  Image compile(const std::string &commands) const {
    configure(kCompiler.name, folder.writeScript("kilnc", "ulimit -c 0\n" + commands).c_str());
    Compiler compiler(kCpuTarget);
    compiler.timeLimit = timeLimit;
    return compiler.compile(request);
  }

  std::string failureOf(const std::string &commands,
                        kiln_status status = KILN_ERROR_COMPILER) const {
    try {
      compile(commands);
      return "it succeeded";
    } catch (const Failure &failure) {
      EXPECT_EQ(failure.status, status);
      return failure.what();
    }
  }

  Folder folder;
  Request request = sampleRequest();
  std::string answer = "cat '" + folder.write("answer", serialize(sampleImage())).string() + "'";
  std::chrono::duration<double> timeLimit{60};
};

TEST_F(StandIn, GetsTheRequestOnStdin) {
  EXPECT_EQ(failureOf("cat >&2; exit 1", KILN_ERROR_SOURCE), toText(request));
}

TEST_F(StandIn, MayLeaveALargeRequestUnread) {
  request.sources["help"].text.assign(1 << 20, '#');
  EXPECT_EQ(compile(answer).files, sampleImage().files);
}

TEST_F(StandIn, Crashes) {
  EXPECT_THAT(failureOf("echo last words >&2; kill -SEGV $$"),
              AllOf(HasSubstr("killed by signal 11"), HasSubstr("last words")));
  EXPECT_THAT(failureOf(answer + "; kill -ABRT $$"), HasSubstr("killed by signal 6"));
  EXPECT_THAT(failureOf(answer + "; exit 2"), HasSubstr("exited with status 2"));
  EXPECT_THAT(failureOf("exit 1"), HasSubstr("exited with status 1"));
}

TEST_F(StandIn, WritesGarbage) {
  for (const std::string &commands : std::vector<std::string>{
           "true", "echo {}", R"(printf '\377\000\n')", answer + " | head -c -1"})
    EXPECT_THAT(failureOf(commands), HasSubstr("gave no valid image")) << commands;
}

TEST_F(StandIn, NeverStopsWriting) {
  EXPECT_THAT(failureOf("exec yes"), HasSubstr("stopped for writing more than"));
}

TEST_F(StandIn, HangsAndIsReaped) {
  timeLimit = std::chrono::milliseconds(200);
  EXPECT_THAT(failureOf("exec sleep 600"), HasSubstr("stopped for running longer than 0.2 s"));
  EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
}

TEST_F(StandIn, IsNotExecutable) {
  configure(kCompiler.name, folder.write("text", "").c_str());
  EXPECT_THAT([&] { Compiler(kCpuTarget).compile(request); },
              testing::ThrowsMessage<Failure>(HasSubstr("text: Permission denied")));
}

TEST_F(StandIn, WorksForAHostThatIgnoresItsChildren) {
  const auto previous = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_EQ(compile(answer).files, sampleImage().files);
  EXPECT_THAT(failureOf("echo a mistake >&2; exit 1"), HasSubstr("a mistake"));
  std::signal(SIGCHLD, previous);
}

} // namespace
} // namespace kiln::test
