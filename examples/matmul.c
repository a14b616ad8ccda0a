// Loads matmul.tile, multiplies two matrices with it and checks the product.
//
//   matmul examples/matmul.tile [cpu|cuda]

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <kiln/kiln.h>

enum { M = 200, K = 136, N = 328 };

static void check(kiln_status status) {
  if (status != KILN_OK) {
    fprintf(stderr, "%s\n", kiln_last_error());
    exit(EXIT_FAILURE);
  }
}

/// bf16 is the upper half of a float. It holds every integer up to 256, so nothing here rounds.
static uint16_t toBf16(int value) {
  const union {
    float real;
    uint32_t bits;
  } number = {(float)value};
  return (uint16_t)(number.bits >> 16);
}

/// -1, 0 or 1, in no short pattern.
static int element(int row, int column) { return (row * 37 + column * column) % 101 % 3 - 1; }

static kiln_tensor newMatrix(kiln_device device, int rows, int columns) {
  kiln_tensor matrix = {.dtype = KILN_DTYPE_BF16,
                        .device = device,
                        .rank = 2,
                        .shape = {rows, columns},
                        .strides = {columns, 1}};
  check(kiln_device_allocate(device, sizeof(uint16_t) * rows * columns, &matrix.data));
  return matrix;
}

static kiln_tensor newInput(kiln_device device, int rows, int columns) {
  static uint16_t values[(M + N) * K];
  for (int at = 0; at < rows * columns; ++at)
    values[at] = toBf16(element(at / columns, at % columns));
  const kiln_tensor matrix = newMatrix(device, rows, columns);
  check(kiln_copy_to_device(device, matrix.data, values, sizeof(uint16_t) * rows * columns));
  return matrix;
}

static int countWrong(const kiln_tensor *c) {
  static uint16_t product[M][N];
  check(kiln_copy_from_device(c->device, product, c->data, sizeof product));
  int wrong = 0;
  for (int m = 0; m < M; ++m) {
    for (int n = 0; n < N; ++n) {
      int sum = 0;
      for (int k = 0; k < K; ++k)
        sum += element(m, k) * element(k, n);
      wrong += product[m][n] != toBf16(sum);
    }
  }
  return wrong;
}

int main(int argc, char **argv) {
  const char *where = argc == 3 ? argv[2] : "cpu";
  if (argc < 2 || argc > 3 || (strcmp(where, "cpu") != 0 && strcmp(where, "cuda") != 0)) {
    fprintf(stderr, "usage: %s matmul.tile [cpu|cuda]\n", argv[0]);
    return EXIT_FAILURE;
  }
  const kiln_device device = {strcmp(where, "cuda") == 0 ? KILN_DEVICE_CUDA : KILN_DEVICE_CPU, 0};

  const kiln_source source = {
      .struct_size = sizeof source, .path = argv[1], .constants = "{\"T\": \"bf16\"}"};
  kiln_kernel *matmul = NULL;
  check(kiln_kernel_load(&source, "matmul", device, &matmul));

  kiln_launch_options options = {.struct_size = sizeof options,
                                 .workspace_bytes = kiln_kernel_workspace_bytes(matmul)};
  check(kiln_device_allocate(device, options.workspace_bytes, &options.workspace));

  const kiln_tensor a = newInput(device, M, K);
  const kiln_tensor b = newInput(device, K, N);
  const kiln_tensor c = newMatrix(device, M, N);
  const kiln_argument arguments[] = {{.tensor = &a}, {.tensor = &b}, {.tensor = &c}};
  check(kiln_kernel_launch(matmul, arguments, 3, &options));

  const int wrong = countWrong(&c);
  const kiln_image *image = kiln_kernel_image(matmul);
  printf("%d x %d x %d on %s (%s): %d elements wrong\n", M, K, N, kiln_image_target(image),
         kiln_origin_name(kiln_image_origin(image)), wrong);

  check(kiln_device_free(device, a.data));
  check(kiln_device_free(device, b.data));
  check(kiln_device_free(device, c.data));
  check(kiln_device_free(device, options.workspace));
  kiln_kernel_destroy(matmul);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
