# Makes smoothers.json, for tests/test_smoothers.py. Run it in this folder.
set.seed(1)
n <- 47
rows <- data.frame(x = round(runif(n, 0, 10), 1), z = round(rlnorm(n, 3), 1), w = sample(c(0.5, 1, 3), n, TRUE))
rows$y <- round(sin(rows$x) + log(rows$z) + rnorm(n, sd = 0.3), 2)
new <- data.frame(x = c(-0.5, 2.34, 5, 9.1), z = c(20, 11, 45, 30))

one_loess <- function(formula, span, degree, weighted) {
  rows$weight <- if (weighted) rows$w else 1
  fit <- loess(as.formula(formula), rows, weight, span = span, degree = degree, surface = "direct", statistics = "exact")
  found <- predict(fit, new, se = TRUE)
  list(formula = formula, span = span, degree = degree, weighted = weighted, df = fit$trace.hat,
       mean = unname(found$fit), sigma = fit$s, std_error = unname(found$se.fit))
}
results <- list(
  rows = rows, new = new, nrd0 = c(bw.nrd0(rows$x), bw.nrd0(rows$z)),
  loess = list(one_loess("y ~ x", 0.37, 2, FALSE), one_loess("y ~ x", 1.7, 1, FALSE), one_loess("y ~ x", 0.5, 0, TRUE),
               one_loess("y ~ x + z", 0.8, 2, FALSE), one_loess("y ~ x + z", 2.5, 1, TRUE))
)
writeLines(jsonlite::toJSON(results, dataframe = "columns", digits = 13, auto_unbox = TRUE), "smoothers.json")
