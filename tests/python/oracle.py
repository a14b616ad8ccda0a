"""How far Kiln may be from float64. Every result must meet two bounds.

- FlashAttention's: its worst error is at most a few times that of plain attention in its dtype.
- Plain attention rounds its scores, so that bound is loose when they are large. Kiln may round only
  what goes into a product of matrices, and the result, which bounds each element by itself.
"""

import math

import torch

from textbook import Problem

# A sum in f32 takes dozens of roundings of 2**-24, of terms whose sizes are known.
SUM = 2**-18
# A few roundings of one number.
STEP = 2**-21
# Weights below 2**-126 may be flushed to zero, and with them their products.
FLUSHED = 2**-100
# The GPU's tanh instruction has 11 good bits.
GPU_TANH = 2**-10
# The worst of fewer roundings than this is a matter of luck, so two such cannot be compared.
MANY = 250


def underflow(dtype):
    return max(torch.finfo(dtype).tiny * torch.finfo(dtype).eps / 2, FLUSHED)


def assert_within(name, actual, exact, bound):
    wrong = ~((actual == exact) | ((actual - exact).abs() <= bound))
    if wrong.any():
        at = tuple(wrong.nonzero()[0].tolist())
        raise AssertionError(
            f"{name}: {wrong.sum()} of {wrong.numel()} are wrong; at {at} it is {actual[at]}, "
            f"which is not within {bound.expand_as(wrong)[at]:.3g} of {exact[at]}"
        )


def assert_near_plain(name, error, plain_error, factor):
    if plain_error.count_nonzero() >= MANY:
        assert error.abs().max().item() <= factor * plain_error.abs().max().item() < math.inf, name


def pull_back(inputs, results, gradients):
    """The gradient of each of `inputs`, by name."""
    total = sum(
        (x * gradient.to(x.dtype)).sum() for x, gradient in zip(results, gradients, strict=True)
    )
    found = torch.autograd.grad(total, list(inputs.values()), retain_graph=True)
    return dict(zip(inputs, found, strict=True))


class Run:
    """The textbook's steps on copies of the inputs: exact, or rounded to `dtype` after each."""

    def __init__(self, problem, inputs, dtype=None):
        def rounded(x):
            return x if dtype is None else x.to(dtype).float()

        wide = torch.float64 if dtype is None else torch.float32
        self.inputs = {
            name: x.detach().to(wide).requires_grad_(torch.is_grad_enabled())
            for name, x in inputs.items()
        }
        self.operands = problem.operands(**self.inputs)
        self.steps = problem.attend(self.operands, rounded)


class Oracle:
    """Judges the results of `kiln.attention(q, k, v, **options)`, given dropout's mask `kept`."""

    dot_error = SUM

    def __init__(self, q, k, v, **options):
        self.problem = Problem(q, k, **options)
        self.dtype, self.eps = self._precision(q)
        self.inputs = {"q": q, "k": k, "v": v}
        self.inputs |= {
            name: x for name in ("bias", "sinks") if (x := options.get(name)) is not None
        }
        self.exact = Run(self.problem, self.inputs)
        self.plain = Run(self.problem, self.inputs, self.dtype)
        self._bound_scores(self._is_tanh_rough(q) and options.get("softcap"))

    def _precision(self, q):
        return q.dtype, torch.finfo(q.dtype).eps

    def _is_tanh_rough(self, q):
        return q.get_device() >= 0 and q.dtype != torch.float32

    def _flushed(self, operand):
        """What a computed operand of a dot may lose at the low end of its range."""
        return underflow(self.dtype)

    @torch.no_grad()
    def _bound_scores(self, has_rough_tanh):
        problem, (q, k, _, added), steps = self.problem, self.exact.operands, self.exact.steps
        sizes = abs(problem.scale) * q.norm(dim=3, keepdim=True) * k.norm(dim=3)[:, :, None]
        self.cap_error = self.dot_error * sizes
        if has_rough_tanh:
            self.cap_error += GPU_TANH * steps.capped.abs()
        error = self.cap_error + STEP * (added.abs() + abs(problem.alibi))
        self.score_error = error.masked_fill_(steps.weights == 0, 0)
        self.lse_error = SUM + (steps.weights * self.score_error).sum(dim=3, keepdim=True)

    def _weight_error(self, lse_error):
        """Of the weights as they multiply v. It leaves room to round the product too."""
        error = self.exact.steps.weights * (self.eps + self.score_error + lse_error)
        error = error + self._flushed(self.exact.steps.weights) * self.problem.visible
        return error * self.problem.gain

    def _rows(self, name, rows, padding):
        q, queries = self.inputs["q"], self.problem.queries
        assert (rows.shape, rows.dtype) == (q.transpose(-2, -3).shape[:-1], torch.float32), name
        assert (queries.rest(rows.mT) == padding).all(), name
        return queries.gather_rows(rows).masked_fill(~queries.used[:, None, :, None], padding)

    @torch.no_grad()
    def out_error(self):
        return self._weight_error(self.lse_error) @ self.exact.operands.v.abs()

    @torch.no_grad()
    def check_out(self, out):
        q, v, queries = self.inputs["q"], self.inputs["v"], self.problem.queries
        assert (out.shape, out.dtype) == ((*q.shape[:-1], v.shape[-1]), q.dtype)
        assert (queries.rest(out) == 0).all()
        out, exact = queries.gather(out), self.exact.steps.out
        bound = self.out_error()
        assert_within("out", out, exact, bound + underflow(self.dtype) * (bound > 0))
        if self.dtype != torch.float32:
            assert_near_plain("out", out - exact, self.plain.steps.out - exact, 2)

    @torch.no_grad()
    def check_lse(self, lse):
        assert_within(
            "lse", self._rows("lse", lse, -math.inf), self.exact.steps.lse, self.lse_error
        )

    @torch.no_grad()
    def check_statistics(self, highest, total):
        highest, total = self._rows("highest", highest, -math.inf), self._rows("total", total, 0)
        steps = self.exact.steps
        bound = SUM + self.score_error.amax(dim=3, keepdim=True)
        assert_within("highest", highest, steps.scores.amax(dim=3, keepdim=True), bound)
        assert_within("total", highest + total.double().log(), steps.lse, self.lse_error)
        assert (total[steps.lse == -math.inf] == 0).all()

    def check_gradients(self, gradients, out, out_gradient, lse_gradient=None):
        """`gradients` maps names of inputs to what Kiln made of its own `out`.

        An `out` in float64 has its remainder added, and then excuses no error.
        """
        queries, has_remainder = self.problem.queries, out.dtype == torch.float64
        out, out_gradient = (queries.gather(x.detach()).double() for x in (out, out_gradient))
        if lse_gradient is None:
            lse_gradient = torch.zeros_like(self.lse_error)
        else:
            lse_gradient = queries.gather_rows(lse_gradient).double()

        exact, plain = (
            pull_back(run.inputs, (run.steps.out, run.steps.lse), (out_gradient, lse_gradient))
            for run in (self.exact, self.plain)
        )
        # With no remainder, backward takes delta from a rounded out, and plain attention does not.
        # Where a few keys have all the weight that dominates, so only `bounds` can judge that part.
        steps = self.exact.steps
        shift = ((out - steps.out.detach()) * out_gradient).sum(dim=3, keepdim=True)
        for_given_out = pull_back(
            self.exact.inputs, (steps.out, steps.lse), (out_gradient, lse_gradient - shift)
        )
        bounds = self._bound_gradients(out, out_gradient, lse_gradient)
        for name, gradient in gradients.items():
            given, bound = self.inputs[name], bounds[name]
            assert (gradient.shape, gradient.dtype) == (given.shape, given.dtype), name
            if name in ("bias", "sinks"):
                bound = bound + torch.finfo(given.dtype).eps * exact[name].abs()
            bound = bound + underflow(given.dtype) * (bound > 0)
            assert_within(f"{name}'s gradient", gradient, exact[name], bound)
            if self.dtype != torch.float32:
                plain_error = plain[name].to(given.dtype) - exact[name]
                error = gradient - (exact if has_remainder else for_given_out)[name]
                assert_near_plain(f"{name}'s gradient", error, plain_error, 3)

    def _bound_gradients(self, out, out_gradient, lse_gradient):
        with torch.no_grad():
            problem, steps, v = self.problem, self.exact.steps, self.exact.operands.v
            # Backward recomputes the weights from the lse, and sums over the out that was rounded.
            lse_error = self.lse_error + STEP * steps.lse.nan_to_num(neginf=0).abs()
            delta = (steps.out * out_gradient).sum(dim=3, keepdim=True) - lse_gradient
            delta_error = ((out - steps.out) * out_gradient).sum(dim=3, keepdim=True).abs()
            delta_error += SUM * (out * out_gradient).abs().sum(dim=3, keepdim=True)
            delta_error += STEP * lse_gradient.abs()

            # The size of the scores' gradient, and its error; then that of the gradient of q @ k.T.
            size = steps.weights * (out_gradient @ v.mT * problem.gain - delta).abs()
            sum_error = self.dot_error * out_gradient.abs() @ v.abs().mT * problem.gain
            error = steps.weights * (delta_error + sum_error) + size * (
                self.score_error + lse_error
            )
            error += FLUSHED * problem.visible
            product_error = error + self.eps * (size + error)
            if cap := problem.options.get("softcap"):
                slope = 1 - (steps.capped / cap) ** 2
                product_error = product_error * slope + size * (STEP + 2 * self.cap_error / cap)
            product_error *= abs(problem.scale)
            product_error += (
                self._flushed(size + error) * max(1, abs(problem.scale)) * problem.visible
            )
            v_error = self._weight_error(lse_error).mT @ out_gradient.abs()

        # The rest is linear, so autograd can carry these back to each input's own layout.
        sizes = {name: x.detach().abs().requires_grad_() for name, x in self.exact.inputs.items()}
        q, k, v, added = problem.operands(**sizes)
        return pull_back(sizes, (q @ k.mT, v, added), (product_error, v_error, error))


class Fp8Oracle(Oracle):
    """Takes the descaled values of fp8 inputs, and results, all in float32."""

    dot_error = 2**-11  # Tensor cores keep about 14 bits of each partial sum.

    def _precision(self, q):
        return torch.float32, 2**-4 + 2**-8  # Half a step of e4m3, and room for the sums.

    def _is_tanh_rough(self, q):
        return q.get_device() >= 0

    def _flushed(self, operand):
        """e4m3's least step is 2**-17 of its range, and a tile's descales differ by up to 4."""
        return 2**-15 * operand.amax(dim=(2, 3), keepdim=True) if operand.numel() else 0


class E5m2Oracle(Fp8Oracle):
    """For a backward pass that rounds its weights and their gradient to e5m2."""

    def _precision(self, q):
        return torch.float32, 2**-3 + 2**-8


@torch.no_grad()
def assert_accurate(out, lse, q, k, v, **options):
    oracle = Oracle(q, k, v, **options)
    oracle.check_out(out)
    oracle.check_lse(lse)
