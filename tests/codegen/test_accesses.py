"""Which tensors a body may take as they are stored."""

import pytest

from typedcopy.codegen.write.accesses import Accesses


def found(text):
    return Accesses(text, inputs=["x"], updated=["u"], outputs=["y"])


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("y(i) = x(i) == x(0) && x(1) <= u(i); u(i) += x.size[0]; // &x(0)", ""),
        ("y(i) = x.data[i];", "x"),
        ("const auto* row = &x(i); const auto& cell = u(i);", "ux"),
        ("f(x, &(u(0)));", "ux"),
        ("y(i) += x(i);", "y"),
        ("y(i) = 1; y(i) = y(i) * 2;", "y"),
        ("++u(i); y(i)--;", "uy"),
    ],
)
def test_pointers_and_sums_need_the_computed_type(text, whole):
    assert found(text).whole == set(whole)


@pytest.mark.parametrize(
    ("text", "access"),
    [
        ("if (i) { u(0) = 1; } y(i, j) = 1;", "EachPoint"),
        ("y(j, i) = 1;", "ByElement"),
        ("if (i) y(i, j) = 1;", "ByElement"),
        ("if (i) { u(0) = 1; y(i, j) = 1; }", "ByElement"),
        ("if (i) return; y(i, j) = 1;", "ByElement"),
        ("const int j = 0; y(i, j) = 1;", "ByElement"),
    ],
)
def test_an_output_is_cleared_unless_every_point_sets_it(text, access):
    assert found(text).of("y", ["i", "j"]) == access


def test_only_a_body_that_ignores_its_own_writes_is_rehearsed():
    assert found("if (x(i)) u(i) += x(i); y(i) = 1;").can_rehearse
    for text in "while (u(i) > 0) u(i) -= 1;", "y(u(0) += 1) = 1;", "u(i) = 1; y(i) += 1;":
        assert not found(text).can_rehearse


def test_a_move_is_not_converted():
    assert found("y(i) = x(i);\nu(i) = y(0) = x(i) ;").rewritten() == (
        "y._element(i) = x._stored(i);\nu._element(i) = y._element(0) = x(i) ;"
    )
