//! Python bindings for the passes that least squares makes over the rows, and for the F and t
//! distributions that its tests need.

use numpy::ndarray::{Array2, ShapeBuilder};
use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, PyReadonlyArray1, PyReadonlyArray2};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::{Array, matrix, optional, runner::Runner};
use crate::learn::echelon::Echelon;
use crate::learn::linalg::Matrix;
use crate::learn::qr::clusters::Clusters;
use crate::learn::qr::deleted::{FULL_LEVERAGE, Hypothesis, SolvedRegression};
use crate::learn::qr::submodels::{FullDesign, SubmodelFit};
use crate::learn::qr::{self, Shifted, Whitener};
use crate::learn::tails;

type Square<'py> = Bound<'py, PyArray2<f64>>;

pub fn register(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("FULL_LEVERAGE", FULL_LEVERAGE)?;
    module.add_class::<ClusterSums>()?;
    module.add_function(wrap_pyfunction!(qr_triangle, module)?)?;
    module.add_function(wrap_pyfunction!(qr_solve, module)?)?;
    module.add_function(wrap_pyfunction!(qr_basis, module)?)?;
    module.add_function(wrap_pyfunction!(qr_deleted, module)?)?;
    module.add_function(wrap_pyfunction!(qr_submodels, module)?)?;
    module.add_function(wrap_pyfunction!(times, module)?)?;
    module.add_function(wrap_pyfunction!(f_tail, module)?)?;
    module.add_function(wrap_pyfunction!(t_critical, module)?)
}

pub fn agree(sizes_match: bool) -> PyResult<()> {
    if sizes_match { Ok(()) } else { Err(PyValueError::new_err("the arrays differ in size")) }
}

fn square(py: Python<'_>, values: Vec<f64>, column_major: bool) -> Square<'_> {
    let size = values.len().isqrt();
    let array = Array2::from_shape_vec((size, size).set_f(column_major), values);
    array.expect("the matrix is square").into_pyarray(py)
}

/// Returns the upper triangle R of the QR factorisation of `[x y]` under any `weights`, after
/// subtracting from each of those columns its entry in `shift`.
#[pyfunction]
fn qr_triangle<'py>(
    py: Python<'py>,
    runner: &Runner,
    x: PyReadonlyArray2<f64>,
    y: PyReadonlyArray1<f64>,
    weights: Option<PyReadonlyArray1<f64>>,
    shift: Vec<f64>,
) -> PyResult<Square<'py>> {
    let x = matrix(&x)?;
    let y = y.as_slice()?;
    let weights = optional(&weights)?;
    agree(shift.len() == x.columns + 1 && y.len() == x.rows)?;
    agree(weights.is_none_or(|weights| weights.len() == x.rows))?;
    let columns: Vec<Shifted> = (0..x.columns).map(|j| x.column(j)).chain([y]).zip(shift).collect();
    let upper = runner.run(py, |control| qr::triangle(&columns, weights, control))?;
    Ok(square(py, upper, false))
}

/// The result of `qr_solve`: the positions of the columns that are not collinear, their triangle R,
/// the effects (the outcome's coefficients on the orthonormal columns), the residual sum of
/// squares, and a coefficient for every column.
type SolvedTriangle<'py> = (Vec<usize>, Square<'py>, Array<'py, f64>, f64, Array<'py, f64>);

/// Solves the least-squares problem that `qr_triangle` reduced, leaving out collinear columns.
#[pyfunction]
fn qr_solve<'py>(
    py: Python<'py>,
    upper: PyReadonlyArray2<f64>,
    norms: Vec<f64>,
) -> PyResult<SolvedTriangle<'py>> {
    let upper: Vec<f64> = upper.as_array().iter().copied().collect();
    agree(upper.len() == (norms.len() + 1).pow(2))?;
    let solved = py.detach(|| Echelon::reveal(upper, &norms));
    let effects = PyArray1::from_iter(py, (0..solved.rank()).map(|row| solved.effect(row)));
    let coefficients = solved.coefficients().into_pyarray(py);
    Ok((solved.kept(), square(py, solved.upper(), true), effects, solved.rss, coefficients))
}

/// The fields of Python's `Geometry`, which describe a solved least-squares fit: the positions of
/// the kept columns, what was subtracted from each, their triangle R, and the outcome's
/// coefficients on the orthonormal columns.
#[derive(FromPyObject)]
struct Geometry<'py> {
    kept: Vec<usize>,
    shift: PyReadonlyArray1<'py, f64>,
    upper: PyReadonlyArray2<'py, f64>,
    effects: PyReadonlyArray1<'py, f64>,
}

impl Geometry<'_> {
    fn whitener<'a>(&'a self, x: Matrix<'a>) -> PyResult<Whitener<'a>> {
        let upper = matrix(&self.upper)?;
        let shift = self.shift.as_slice()?;
        let rank = self.kept.len();
        agree(
            [upper.rows, upper.columns, shift.len(), self.effects.as_slice()?.len()] == [rank; 4],
        )?;
        agree(self.kept.iter().all(|&column| column < x.columns))?;
        let columns = self.kept.iter().zip(shift).map(|(&j, &by)| (x.column(j), by)).collect();
        Ok(Whitener { columns, upper })
    }
}

#[pyfunction]
fn qr_basis<'py>(
    py: Python<'py>,
    runner: &Runner,
    x: PyReadonlyArray2<f64>,
    geometry: Geometry,
) -> PyResult<Square<'py>> {
    let x = matrix(&x)?;
    let whitener = geometry.whitener(x)?;
    // NumPy asks for huge pages, which makes its memory much quicker to fill than a Vec's.
    let basis = PyArray2::zeros(py, [x.rows, whitener.columns.len()], true);
    let mut borrowed = basis.readwrite();
    let values = borrowed.as_slice_mut()?;
    runner.run(py, |control| whitener.basis(x.rows, values, control))?;
    Ok(basis)
}

/// Python's `Chunk`: some rows of a solved regression, and the hypotheses to be tested.
#[derive(FromPyObject)]
struct RegressionChunk<'py> {
    geometry: Geometry<'py>,
    x: PyReadonlyArray2<'py, f64>,
    y: PyReadonlyArray1<'py, f64>,
    y_shift: f64,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, f64>>,
    hypotheses: Vec<PyReadonlyArray2<'py, f64>>,
}

impl RegressionChunk<'_> {
    fn fit(&self) -> PyResult<SolvedRegression<'_>> {
        let (x, y) = (matrix(&self.x)?, self.y.as_slice()?);
        let weights = optional(&self.weights)?;
        let counts = optional(&self.counts)?;
        agree([Some(y), weights, counts].iter().flatten().all(|values| values.len() == x.rows))?;
        let whitener = self.geometry.whitener(x)?;
        let effects = self.geometry.effects.as_slice()?;
        let spans = self.hypotheses.iter().map(matrix).collect::<PyResult<Vec<_>>>()?;
        agree(spans.iter().all(|span| span.rows == effects.len()))?;
        let hypotheses = spans.into_iter().map(Hypothesis::new).collect();
        Ok(SolvedRegression {
            whitener,
            y: (y, self.y_shift),
            effects,
            weights,
            counts,
            hypotheses,
        })
    }
}

/// Returns the leave-one-out sums over a chunk of a solved regression. They are PRESS, the number
/// of cases with leverage 1, the lower triangle of the HC3 sum, and for each hypothesis the sum of
/// the cases' shares in the variance of its tested effects and the sum of their squares.
#[pyfunction]
fn qr_deleted<'py>(
    py: Python<'py>,
    runner: &Runner,
    chunk: RegressionChunk,
    variance: Option<f64>,
) -> PyResult<(f64, f64, Square<'py>, Array<'py, f64>)> {
    let fit = chunk.fit()?;
    let sums = runner.run(py, |control| fit.deleted(variance, control))?;
    let shares = sums.shares.into_flattened().into_pyarray(py);
    Ok((sums.press, sums.self_fitted, square(py, sums.meat, false), shares))
}

/// The fields of Python's `Reduced` that describe the QR factor of a design and its outcome.
#[derive(FromPyObject)]
struct Reduction<'py> {
    upper: PyReadonlyArray2<'py, f64>,
    norms: Vec<f64>,
    shift: Vec<f64>,
    mean_weight: f64,
}

/// The fields of Python's `Design` that hold its rows.
#[derive(FromPyObject)]
struct DesignRows<'py> {
    x: PyReadonlyArray2<'py, f64>,
    weights: Option<PyReadonlyArray1<'py, f64>>,
    counts: Option<PyReadonlyArray1<'py, i64>>,
}

/// Fits `y` to each of `models`, which lists positions of the design's columns. Returns each one's
/// residual sum of squares, rank and PRESS.
#[pyfunction]
fn qr_submodels(
    py: Python,
    runner: &Runner,
    reduced: Reduction,
    design: DesignRows,
    y: PyReadonlyArray1<f64>,
    models: Vec<Vec<usize>>,
) -> PyResult<Vec<SubmodelFit>> {
    let x = matrix(&design.x)?;
    let width = x.columns + 1;
    let upper: Vec<f64> = reduced.upper.as_array().t().iter().copied().collect();
    let weights: Option<Vec<f64>> = design.weights.map(|weights| {
        weights.as_array().iter().map(|weight| weight / reduced.mean_weight).collect()
    });
    let counts: Option<Vec<f64>> =
        design.counts.map(|counts| counts.as_array().iter().map(|&count| count as f64).collect());
    let y = y.as_slice()?;
    agree(
        [upper.len(), reduced.norms.len(), reduced.shift.len()] == [width * width, width, width],
    )?;
    agree(
        [Some(y), weights.as_deref(), counts.as_deref()]
            .iter()
            .flatten()
            .all(|values| values.len() == x.rows),
    )?;
    agree(models.iter().flatten().all(|&column| column < x.columns))?;
    let columns: Vec<Shifted> =
        (0..x.columns).map(|j| x.column(j)).chain([y]).zip(reduced.shift).collect();
    let full = FullDesign {
        columns: &columns,
        upper: Matrix::new(&upper, width, width),
        norms: &reduced.norms,
        weights: weights.as_deref(),
        counts: counts.as_deref(),
    };
    runner.run(py, |control| full.fit(&models, control))
}

#[pyclass(module = "unioda._core")]
struct ClusterSums(Clusters);

#[pymethods]
impl ClusterSums {
    #[new]
    fn new(count: usize, rank: usize, hypotheses: usize) -> Self {
        Self(Clusters::new(count, rank, hypotheses))
    }

    fn add(
        &mut self,
        py: Python,
        runner: &Runner,
        chunk: RegressionChunk,
        numbers: PyReadonlyArray1<u32>,
    ) -> PyResult<()> {
        let fit = chunk.fit()?;
        let numbers = numbers.as_slice()?;
        agree(self.0.suits(&fit, numbers))?;
        runner.run(py, |control| self.0.add(&fit, numbers, control))
    }

    fn state<'py>(&self, py: Python<'py>) -> Array<'py, f64> {
        self.0.state().into_pyarray(py)
    }

    fn absorb(&mut self, state: PyReadonlyArray1<f64>) -> PyResult<()> {
        agree(self.0.absorb(state.as_slice()?).is_some())
    }

    fn finish<'py>(&self, py: Python<'py>, runner: &Runner) -> PyResult<Array<'py, f64>> {
        Ok(runner.run(py, |control| self.0.summarise(control))?.into_pyarray(py))
    }
}

#[pyfunction]
fn times<'py>(
    py: Python<'py>,
    runner: &Runner,
    x: PyReadonlyArray2<f64>,
    coefficients: Vec<f64>,
) -> PyResult<Array<'py, f64>> {
    let x = matrix(&x)?;
    agree(coefficients.len() == x.columns)?;
    let product = PyArray1::zeros(py, x.rows, false);
    let mut borrowed = product.readwrite();
    let values = borrowed.as_slice_mut()?;
    runner.run(py, |_| {
        x.times_in_parallel(&coefficients, values);
        Ok(())
    })?;
    Ok(product)
}

#[pyfunction]
fn f_tail(f: f64, numerator: f64, denominator: f64) -> f64 {
    tails::f_tail(f, numerator, denominator)
}

#[pyfunction]
fn t_critical(alpha: f64, df: f64) -> f64 {
    tails::t_critical(alpha, df)
}
