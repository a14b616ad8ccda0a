// <kiln/base.h>
#include "runtime/Api/Boundary.h"
#include "runtime/Api/Source.h"
#include "runtime/Attention/Run/Status.h"
#include "runtime/Devices/Device.h"
#include "runtime/Support/Dtype.h"

using namespace kiln;

const char *kiln_last_error() { return lastError.c_str(); }

// ---- Devices and tensors

const char *kiln_dtype_name(kiln_dtype dtype) {
  const auto *found = std::ranges::find(kDtypes, dtype, &Dtype::code);
  return found == kDtypes.end() ? nullptr : found->name;
}

kiln_status kiln_default_device(kiln_device *device) {
  return guard([&] { *nonNull(device, "device") = defaultDevice(); });
}

kiln_status kiln_device_allocate(kiln_device device, size_t bytes, void **memory) {
  return create(memory, "memory",
                [&] { return openDevice(device).allocate(std::max<size_t>(bytes, 1)); });
}

kiln_status kiln_device_free(kiln_device device, void *memory) {
  return guard([&] {
    if (memory)
      openDevice(device).free(memory);
  });
}

kiln_status kiln_copy_to_device(kiln_device device, void *to, const void *from, size_t bytes) {
  return guard([&] {
    if (bytes != 0)
      openDevice(device).copyIn(nonNull(to, "to"), nonNull(from, "from"), bytes);
  });
}

kiln_status kiln_copy_from_device(kiln_device device, void *to, const void *from, size_t bytes) {
  return guard([&] {
    if (bytes != 0)
      openDevice(device).copyOut(nonNull(to, "to"), nonNull(from, "from"), bytes);
  });
}

kiln_status kiln_device_synchronize(kiln_device device) {
  return guard([&] { openDevice(device).synchronize(); });
}

kiln_status kiln_device_check(kiln_device device) {
  return guard([&] { attention::checkDevice(device); });
}

kiln_status kiln_device_has_fnuz(kiln_device device, bool *answer) {
  return guard([&] { *nonNull(answer, "answer") = targetOf(device).fp8 == Fp8Format::Fnuz; });
}

// ---- Images

const char *kiln_origin_name(kiln_origin origin) {
  switch (origin) {
  case KILN_ORIGIN_COMPILED:
    return "compiled";
  case KILN_ORIGIN_DISK:
    return "disk";
  case KILN_ORIGIN_MEMORY:
    return "memory";
  case KILN_ORIGIN_BUNDLE:
    return "bundle";
  }
  return nullptr;
}

kiln_status kiln_compile(const kiln_source *source, const char *target, kiln_image **image) {
  return create(image, "image", [&] {
    return new kiln_image(obtainImage(
        requestFor(sized(source, "source"), targetNamed(nonNull(target, "target"), "target"))));
  });
}

void kiln_image_destroy(kiln_image *image) { delete image; }

const char *kiln_image_target(const kiln_image *image) { return image->target.c_str(); }

const char *kiln_image_path(const kiln_image *image) {
  return image->path.empty() ? nullptr : image->path.c_str();
}

const char *kiln_image_manifest(const kiln_image *image) { return image->entry->manifest.c_str(); }

kiln_origin kiln_image_origin(const kiln_image *image) { return image->origin; }

double kiln_image_milliseconds(const kiln_image *image) { return image->milliseconds; }
