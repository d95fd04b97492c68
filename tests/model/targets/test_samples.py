import itertools
import tracemalloc

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fractaldist as fd
from fractaldist.cli import main
from fractaldist.model.targets import CurveRequest, Units, as_target

RNG = np.random.default_rng(0)
X = RNG.random((40, 3)) * [1, 50, 2000] + [0, 20, -300]
Y = 500 + np.sin(3 * X[:, 0]) + X[:, 1] / 50 + RNG.normal(0, 0.05, (4, 40))
NAMES = ["dose", "age", "income"]
TABLE = pd.DataFrame(X, columns=NAMES).assign(response=Y[0])
MAPS = 80 + RNG.normal(size=(3, 6, 7)).cumsum(axis=1).cumsum(axis=2)
COORDINATES = {"lat": [52, 51.5, 51, 50, 48, 47.0], "lon": np.linspace(3, 9, 7) ** 2}
STACK = xr.DataArray(MAPS, COORDINATES, ["time", "lat", "lon"], name="height")


def get_scaled_points(samples):
    request = CurveRequest(0, samples.fixed_N, range(samples.curve_count), "tanh")
    return samples.get_positions(samples.fixed_N), samples.draw_curves(request)


def get_points(samples):
    """Return x and y in the user's units, by way of the spec that a store keeps."""
    (x, y), units = get_scaled_points(samples), Units.from_spec(samples.to_spec())
    return units.x(x), units.y(y)


def replace_value(array, index, value):
    result = np.array(array, float)
    result[index] = value
    return result


def test_scaling_is_invertible_and_keeps_the_order_of_the_points():
    samples = fd.Samples(X, Y)
    x, y = get_scaled_points(samples)
    assert (samples.fixed_N, samples.fixed_input_dim, samples.curve_count) == (40, 3, 4)
    assert (x.min(axis=0).tolist(), x.max(axis=0).tolist()) == ([-1] * 3, [1] * 3)
    assert y.var(axis=1).mean() == pytest.approx(1 / 6)
    for actual, expected in zip(get_points(samples), (X, Y), strict=True):
        np.testing.assert_allclose(actual, expected)
    for actual, expected in zip(
        get_scaled_points(fd.Samples(X, Y, rescale=False)), (X, Y), strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


def test_a_sweep_on_a_table_predicts_in_its_units(run, tmp_path):
    samples = fd.Samples(TABLE[NAMES], Y, name="trial")
    run(fd.Sweep(n=2, target=samples, trainer="newton"), tmp_path)
    ds = fd.open_dataset(tmp_path).squeeze().compute()
    assert (ds.target, ds.input_dim, ds.N, ds.sizes["realization"]) == ("trial", 3, 40, 4)
    predictions = fd.predict(ds, TABLE.iloc[:, ::-1])
    np.testing.assert_allclose(predictions, fd.predict(ds))
    rms = np.sqrt(((predictions - Y) ** 2).mean("point"))
    np.testing.assert_allclose(rms, samples.units.rms(ds.error))
    assert fd.replay(ds, realization=3).error == ds.error[3]
    assert main(["verify", str(tmp_path)]) == 0
    with pytest.raises(fd.InputError, match="own N"):
        fd.Sweep(2, 40, target=samples)


def test_one_input_gives_the_values_of_curves():
    for x in (X[:, 0], X[:, :1], TABLE[["dose"]]):
        samples = fd.Samples(x, Y)
        assert (samples.digest, samples.fixed_input_dim) == (fd.Curves(Y, X[:, 0]).digest, 1)


def test_units_of_an_input_change_the_digest():
    assert fd.Samples(X * [2, 1, 1], Y) != fd.Samples(X, Y) != fd.Samples(X, 2 * Y)


def test_equivalent_tables_give_the_same_target():
    ds = TABLE.rename_axis("subject").to_xarray()
    array = ds[NAMES].to_dataarray("quantity")
    shuffled = TABLE.response.sample(frac=1, random_state=0)
    arguments = [
        (X.tolist(), Y[0].tolist()),
        (X, Y[:1].T),
        (np.asfortranarray(X), Y[:1]),
        (TABLE, "response"),
        (TABLE.convert_dtypes(), "response"),
        (TABLE.to_dict("list"), "response"),
        (TABLE[NAMES].to_records(index=False), Y[0]),
        (TABLE[NAMES], shuffled),
        (TABLE[NAMES], shuffled.to_frame()),
        (ds, "response"),
        (array, ds.response[::-1]),
        (array.T, ds.response),
        (array, Y[0]),
    ]
    assert {fd.Samples(*pair) for pair in arguments} == {fd.Samples(X, Y[0])}


@pytest.mark.parametrize("seed", range(3))
def test_labelled_realizations_may_be_transposed_and_reordered(seed):
    labels = [f"s{index}" for index in range(40)]
    x = xr.DataArray(X, {"site": labels}, ["site", "feature"])
    y = xr.DataArray(Y, {"site": labels}, ["trial", "site"])
    y = y.isel(site=np.random.default_rng(seed).permutation(40))
    inputs, values = (x, x.T, x.to_pandas()), (y, y.T, y.to_pandas(), y.T.to_pandas())
    targets = set(itertools.starmap(fd.Samples, itertools.product(inputs, values)))
    assert targets == {fd.Samples(X, Y)}


def test_inputs_may_be_dates_durations_and_booleans():
    days = pd.date_range("2020-01-01", periods=40)
    table = pd.DataFrame(
        {"day": days, "delay": pd.to_timedelta(X[:, 1], "min"), "wet": X[:, 0] > 0.5}
    )
    samples = fd.Samples(table, Y)
    x, units = get_scaled_points(samples)[0], Units.from_spec(samples.to_spec())
    assert (units.get_input(0).x(x[:, 0]) == days).all()
    assert units.get_input(1).x_label == "delay (s)"
    np.testing.assert_allclose(
        units.scale_x(units.encode_table(table.iloc[:, ::-1], 3)), x, atol=1e-12
    )
    with pytest.raises(fd.InputError, match=r"input 'day' .* give a list of dates"):
        units.encode_table(X, 3)


def test_new_positions_are_matched_by_name_or_else_by_order():
    units = fd.Samples(TABLE, "response").units
    for x in (X, TABLE.iloc[:, ::-1], TABLE.to_xarray(), pd.DataFrame(X)):
        np.testing.assert_array_equal(units.encode_table(x, 3), X)
    for point in (X[5], X[5].tolist(), TABLE.iloc[5, ::-1], TABLE.iloc[5].to_dict()):
        np.testing.assert_array_equal(units.encode_table(point, 3), X[5:6])
    np.testing.assert_array_equal(Units().encode_table(TABLE[NAMES], 3), X)
    with pytest.raises(fd.InputError, match="no column 'age'"):
        units.encode_table(TABLE.rename(columns={"age": "years"}), 3)
    with pytest.raises(fd.InputError, match=r"shape \(40, 2\), but the networks have 3 inputs"):
        units.encode_table(X[:, :2], 3)


def test_skewed_and_sparse_inputs_are_not_outliers():
    rng = np.random.default_rng(1)
    x = np.c_[rng.lognormal(0, 2, 5000), np.arange(5000) == 7, rng.pareto(2, 5000)]
    assert fd.Samples(x, rng.standard_t(3, 5000)).fixed_N == 5000


def test_a_height_map_has_pixel_indices_on_the_brownian_grid():
    samples = fd.Samples.from_grid(MAPS, rescale=False)
    axes = [fd.Brownian().get_positions(size) for size in (6, 7)]
    np.testing.assert_array_equal(get_scaled_points(samples)[0], list(itertools.product(*axes)))
    x, y = get_points(samples)
    np.testing.assert_allclose(x, list(np.ndindex(6, 7)), atol=1e-12)
    np.testing.assert_array_equal(y, MAPS.reshape(3, -1))
    assert fd.Samples.from_grid(MAPS, dims=3).fixed_input_dim == 3
    assert fd.Samples.from_grid(pd.DataFrame(MAPS[0])) == fd.Samples.from_grid(MAPS[0].tolist())


@pytest.mark.parametrize("dims", list(itertools.permutations(STACK.dims)))
def test_each_pixel_of_a_labelled_stack_keeps_its_coordinates(dims):
    samples = fd.Samples.from_grid(STACK.transpose(*dims))
    x, y = get_points(samples)
    indexers = {units.x_name: xr.DataArray(x[:, i]) for i, units in enumerate(samples.units.inputs)}
    np.testing.assert_allclose(y, STACK.sel(indexers, method="nearest", tolerance=1e-9))


def test_coordinates_and_stack_dimension_are_found_under_other_names():
    expected = fd.Samples.from_grid(STACK)
    coordinates = {"north": ("j", COORDINATES["lat"]), "east": ("i", COORDINATES["lon"])}
    array = xr.DataArray(MAPS, coordinates, ["member", "j", "i"]).transpose("j", "i", ...)
    assert fd.Samples.from_grid(array) == expected
    assert fd.Samples.from_grid(array.rename(member="k"), dims=["j", "i"]) == expected
    assert fd.Samples.from_grid(STACK.expand_dims("level", 2).chunk()) == expected


def test_missing_pixels_are_omitted_from_every_map(monkeypatch):
    with_nan = replace_value(MAPS, ([0, 2], [1, 4], [2, 6]), np.nan)
    samples = fd.Samples.from_grid(with_nan)
    x, y = get_points(samples)
    assert (samples.fixed_N, samples.units.gaps) == (40, 2)
    np.testing.assert_allclose(y, MAPS[:, *x.round().astype(int).T])
    masked = np.ma.masked_array(MAPS, np.isnan(with_nan))
    assert fd.Samples.from_grid(masked) == fd.Samples.from_grid(list(masked)) == samples
    assert fd.Samples.from_grid(np.nan_to_num(with_nan, nan=-9999), missing=-9999) == samples
    single = np.nan_to_num(with_nan, nan=-999.9).astype("f4")
    assert fd.Samples.from_grid(single, missing=[-999.9]).units.gaps == 2
    monkeypatch.setattr("fractaldist.model.targets.array_target._MAX_COPIED_VALUES", 0)
    monkeypatch.setattr("fractaldist.model.targets.array_target._BATCH_VALUES", 50)
    assert fd.Samples.from_grid(with_nan) == samples


@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_unwritten_netcdf_pixels_are_omitted(tmp_path, dtype):
    with netCDF4.Dataset(tmp_path / "map.nc", "w") as file:
        file.createDimension("y", 6)
        file.createDimension("x", 7)
        variable = file.createVariable("height", dtype, ("y", "x"))
        if dtype == "i2":
            variable.scale_factor, variable.add_offset = 0.001, MAPS[0].min() + 32.7
        variable[:5] = MAPS[0, :5]
    y = get_points(fd.Samples.from_file(tmp_path / "map.nc"))[1]
    np.testing.assert_allclose(y[0], MAPS[0, :5].ravel(), atol=1e-3)


def test_sweep_files_read_every_format(tmp_path):
    rounded = TABLE.round(4)
    rounded.to_csv(tmp_path / "table.csv")
    rounded.assign(site="north").to_csv(tmp_path / "german.csv", sep=";", decimal=",", index=False)
    rounded.to_xarray().to_netcdf(tmp_path / "table.nc")
    np.save(tmp_path / "table.npy", rounded.to_numpy())
    np.savez(tmp_path / "table.npz", x=rounded[NAMES], y=rounded.response)
    np.save(tmp_path / "maps.npy", MAPS)
    STACK.to_netcdf(tmp_path / "maps.nc")

    def read_target(path, **options):
        return as_target({"kind": "samples", "path": path, **options}, tmp_path)

    expected = fd.Samples(rounded, "response")
    assert read_target("table.csv", column="response").to_spec() == expected.to_spec()
    assert read_target("german.csv", column="response", x_columns=NAMES) == expected
    assert read_target("table.nc", variable="response").to_spec() == expected.to_spec()
    assert read_target("table.npy", column=4) == read_target("table.npz") == expected
    assert read_target("maps.npy") == fd.Samples.from_grid(MAPS)
    assert read_target("maps.nc") == fd.Samples.from_grid(STACK)
    for path, options, message in [
        ("table.csv", {}, "set it to one of .*'response'"),
        ("table.csv", {"column": "response", "x_columns": ["agee"]}, "did you mean 'age'"),
        ("table.csv", {"column": "age", "x_columns": NAMES}, "not the column of y"),
        ("german.csv", {"column": "response"}, "'site' .* omit the column from x_columns"),
        ("table.npy", {}, "may be a table"),
        ("table.nc", {}, "set variable"),
        ("maps.npy", {"sheet": 1}, "sheet does not apply"),
        ("absent.npz", {}, "absent.npz: cannot read"),
    ]:
        with pytest.raises(fd.InputError, match=message):
            read_target(path, **options)


def test_incomplete_rows_of_a_file_are_omitted_and_counted(tmp_path):
    table = TABLE.round(4).assign(day=pd.date_range("2020-01-01", periods=40))
    complete = table.drop(index=[3, 7])
    table.loc[3, "age"], table.loc[7, "response"] = np.nan, -9999
    table.to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(fd.InputError, match="row 9 of 'response' is '-9999"):
        fd.Samples.from_file(tmp_path / "table.csv", "response")
    samples = fd.Samples.from_file(tmp_path / "table.csv", "response", missing=-9999)
    assert (samples, samples.units.gaps) == (fd.Samples(complete, "response"), 2)


def test_a_table_is_copied_once():
    x = np.random.default_rng(2).random((20_000, 64))
    tracemalloc.start()
    fd.Samples(x, x[:, 0] ** 2)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert x.nbytes < peak_bytes < 1.3 * x.nbytes


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (X, Y[0, :39], r"\(40, 3\), and y has \(39,\)"),
        (X, Y.T, r"y has \(40, 4\): give y the shape \(40,\) or \(realization, 40\)"),
        (X.T, Y[0], r"\(point, input\) = \(3, 40\)"),
        (np.ones((100, 65)), np.ones(100), "1 to 64 inputs"),
        (np.broadcast_to(0.0, (2, 10**6)), [0, 1], "too many inputs"),
        (np.broadcast_to(0.0, (10**6 + 1, 2)), [0], "8 to 1,000,000 points"),
        (X, np.broadcast_to(0.0, (10**6 + 1, 40)), "1 to 1,000,000 rows"),
        (MAPS, Y, r"shape \(3, 6, 7\)"),
        ([[1, 2], [3]], Y, "differ in length"),
        (X, Y * 1j, "real numbers"),
        (X, "response", "must be a DataFrame"),
        (TABLE, "respons", "did you mean 'response'"),
        (TABLE, TABLE.response, "y is also the input 'response'"),
        (TABLE.assign(site="north"), "response", "input 'site' .*get_dummies"),
        (TABLE[["age", "age"]], Y, "several columns named 'age'"),
        (TABLE[NAMES], TABLE.response.set_axis(range(1, 41)), "labels of y do not match"),
        (TABLE[NAMES], pd.DataFrame(np.eye(40)), "square DataFrame"),
        (TABLE.assign(age=3), "response", "'age' is constant"),
        (X, np.ones(40), "constant"),
        (replace_value(X, (5, 1), np.nan), Y, "input 'x2' is nan at point 5"),
        (np.ma.masked_equal(X, X[5, 1]), Y, "input 'x2' is nan at point 5"),
        (replace_value(X, (5, 1), 999), Y, "input 'x2' is 999 at point 5, which is a code"),
        (replace_value(X, (5, 2), -9999), Y, "input 'x3' is -9999 at point 5, which is a code"),
        (replace_value(X, (5, 1), 43_210), Y, "input 'x2' has an outlier, 43210 at point 5"),
        (X, replace_value(Y, (2, 5), np.nan), "nan at realization 2, point 5"),
        (X, [*Y[0, :39], None], "nan at point 39"),
        (X, replace_value(Y[0], 5, -9999), "-9999 at point 5, which is a code"),
        (X, replace_value(Y[0], [5, 6], 0.5), "y has an outlier, 0.5 at point 5"),
        (X, Y * [[1], [1], [1000], [1]], "outlier, .* at realization 2"),
    ],
)
def test_an_invalid_table_gives_a_one_line_error(x, y, message):
    with pytest.raises(fd.InputError, match=message) as raised:
        fd.Samples(x, y)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (MAPS[0, 0], r"shape \(7,\)"),
        (MAPS[None], r"shape \(1, 3, 6, 7\)"),
        (Y[:1], "one pixel"),
        (np.moveaxis(MAPS, 0, -1), "along the last axis"),
        (np.broadcast_to(0.0, (4000, 4000)), "with ::4"),
        (np.full((6, 7), np.nan), "has 0 pixels"),
        (replace_value(MAPS, 1, np.nan), "realization 1 has 0"),
        (replace_value(MAPS, (1, 2, 3), -9999), r"realization 1, pixel \(2, 3\), .* set missing"),
        (replace_value(MAPS[0], ([0, 2], [0, 3]), [np.nan, np.inf]), r"inf at pixel \(2, 3\)"),
        (STACK.rename(lat="a", lon="b"), "set dims"),
        (xr.DataArray(Y, dims=["station", "time"]), "use Curves"),
        (xr.DataArray(Y, {"lat": (("j", "i"), Y)}, ["j", "i"]), r"coordinates \['lat'\]"),
        (STACK.to_dataset(), "one of its variables"),
    ],
)
def test_an_invalid_grid_gives_a_one_line_error(array, message):
    with pytest.raises(fd.InputError, match=message) as raised:
        fd.Samples.from_grid(array)
    assert "\n" not in str(raised.value)


def test_units_attributes_label_the_axes_and_do_not_change_the_target(tmp_path):
    rng = np.random.default_rng(0)
    ds = xr.Dataset(
        {
            name: ("point", rng.random(20), {"units": unit})
            for name, unit in {"dose": "mg", "age": "years", "mass": "kg"}.items()
        }
    )
    ds.to_netcdf(tmp_path / "table.nc")
    plain = fd.Samples(ds.drop_attrs(), "mass")
    for samples in (
        fd.Samples(ds, "mass"),
        fd.Samples.from_file(tmp_path / "table.nc", variable="mass"),
    ):
        assert [units.x_label for units in samples.units.inputs] == ["dose (mg)", "age (years)"]
        assert samples.units.y_label == "mass (kg)"
        assert samples == plain
    assert "y_unit" not in plain.to_spec()
    series = fd.Series(ds.mass, ds.age)
    assert (series.units.x_label, series.units.y_label) == ("age (years)", "mass (kg)")
    assert series == fd.Series(ds.mass.values, ds.age.values)
    np.testing.assert_array_equal(series.units.encode_x(ds.age), ds.age)
