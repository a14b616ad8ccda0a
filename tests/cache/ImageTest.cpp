#include "cache/Image.h"

#include <gtest/gtest.h>

#include "tests/cache/Samples.h"

namespace kiln::test {
namespace {

TEST(Image, SurvivesSerialization) {
  const Image image = deserializeImage(serialize(sampleImage()));
  EXPECT_EQ(image.files, sampleImage().files);
  EXPECT_EQ(nlohmann::json(image), nlohmann::json(sampleImage()));
  EXPECT_EQ(image.kernels.at(0).tensorMaps.at(1).box, (std::vector{1, 16, 32}));
}

TEST(Image, IsRefusedIfCutAnywhereOrExtended) {
  const std::string bytes = serialize(sampleImage());
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(deserializeImage(bytes.substr(0, length)), std::exception) << length;
  EXPECT_THROW(deserializeImage(bytes + "x"), std::exception);
}

TEST(Image, IsRefusedWithoutItsLoadable) {
  Image image = sampleImage();
  image.files.erase(image.loadable);
  EXPECT_THROW(deserializeImage(serialize(image)), std::exception);
}

TEST(Request, SurvivesTextEvenWithALatin1Comment) {
  Request request = sampleRequest();
  request.sources["help"].text = "# caf\xE9\n";
  const auto read = nlohmann::json::parse(toText(request)).get<Request>();
  request.sources["help"].text = "# caf\uFFFD\n";
  EXPECT_EQ(nlohmann::json(read), nlohmann::json(request));
}

} // namespace
} // namespace kiln::test
