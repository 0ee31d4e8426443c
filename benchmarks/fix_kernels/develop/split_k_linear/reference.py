def linear(x, w, bias):
    return x @ w + bias
