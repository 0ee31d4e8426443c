// c = a b, a tile of the inner dimension at a time. docs/tutorial.md finds its fault.
enum { kTile = 32 };

static int Smaller(int x, int y) { return x < y ? x : y; }

static void Clear(float* c, int count) {
  for (int i = 0; i < count; ++i) c[i] = 0;
}

void matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  const int tiles = k / kTile;
  Clear(c, m * n);
  for (int tile = 0; tile < tiles; ++tile) {
    const int end = Smaller((tile + 1) * kTile, k);
    for (int row = 0; row < m; ++row) {
      for (int inner = tile * kTile; inner < end; ++inner) {
        const float left = a[row * k + inner];
        for (int column = 0; column < n; ++column)
          c[row * n + column] += left * b[inner * n + column];
      }
    }
  }
}
