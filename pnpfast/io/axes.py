"""Conversion of a file's axis letters, which are tifffile's, to the solver's B, C, Z, Y and X."""


def to_solver_axes(file_axes: str) -> str:
    """Return the solver's letter for each of `file_axes`, as "BZYXC" for "TZYXS".

    S, the samples of a pixel, becomes C. Of the axes besides Y, X, C and S, Z or else the last becomes Z, and the other
    B. Raises ValueError if there are more than two of those, or both C and S.
    """
    stack_indices = [index for index, axis in enumerate(file_axes) if axis not in "YXCS"]
    if len(stack_indices) > 2 or {"C", "S"} <= set(file_axes):
        raise ValueError(f"its axes are {file_axes}: save it as files that each have at most T, Z, C, Y and X")
    stack_indices.sort(key=lambda index: (file_axes[index] == "Z", index), reverse=True)
    axes = list(file_axes.replace("S", "C"))
    for index, solver_axis in zip(stack_indices, "ZB", strict=False):
        if file_axes[index] != "B":
            axes[index] = solver_axis
    return "".join(axes)


def override_axes(file_axes: str, shape: tuple[int, ...], axes: str) -> str:
    """Return the letters that `axes`, from --axes, assigns to an array of `shape` labelled `file_axes`.

    Raises ValueError if `axes` does not fit `shape`.
    """
    if not (len(axes) == len(set(axes)) == len(shape) and set("YX") <= set(axes) <= set("BCZYX")):
        raise ValueError(
            f"--axes {axes} does not fit its shape {shape}, labelled {file_axes}: "
            "use Y, X and any of B, C and Z, once each"
        )
    return "".join("S" if (old, new) == ("S", "C") else new for old, new in zip(file_axes, axes, strict=True))
