# Makes additive.json: Rscript tests/reference/additive.R. test_gam.py builds the same rows from the same generator.
suppressMessages(library(mgcv))
state <- 1
uniform <- function(n) vapply(seq_len(n), function(i) (state <<- (state * 48271) %% 2147483647) / 2147483647, 0)

n <- 240
rows <- data.frame(a = round(uniform(n), 2), b = exp(qnorm(uniform(n)) / 2), z = qnorm(uniform(n)), u = uniform(n),
                   g = factor(rep(c("p", "q", "r"), n / 3)), w = rep(1:4, n / 4))
eta <- with(rows, 0.7 * sin(5 * a) + 0.4 * log(b) + 0.2 * (g == "q"))
rows <- within(rows, {
  level <- exp(1 + eta) + qnorm(u); share <- qbinom(u, w, plogis(1.5 * eta)) / w
  count <- qnbinom(u, 3, mu = exp(1 + eta)); time <- qgamma(u, 5, 5 / exp(1 + eta))
})

case <- function(formula, family, link, method = "reml") {
  maker <- switch(family, gamma = "Gamma", negative_binomial = "nb", sub("_", ".", family))
  fit <- gam(as.formula(gsub("\\bs\\((\\w)", "s(\\1, bs = 'cr'", formula)), do.call(maker, list(link = link)), rows,
             weights = w, method = if (method == "gcv") "GCV.Cp" else "REML", control = list(newton = list(conv.tol = 1e-9)))
  tests <- summary(fit)
  new <- transform(rows[1:4, ], a = c(-0.2, 0.3, 0.8, 1.1))
  means <- predict(fit, new, type = "response", se.fit = TRUE)
  first <- predict(fit, transform(new, a = range(rows$a), g = "p"), type = "terms", se.fit = TRUE)
  label <- fit$smooth[[1]]$label
  list(formula = formula, params = list(family = family, link = link, method = method),
       stats = c(list(edf = sum(fit$edf), deviance = deviance(fit), null_deviance = fit$null.deviance)[1:(3 - (maker == "nb"))],
                 if (fit$scale.estimated) list(dispersion = fit$sig2),
                 if (maker == "nb") list(theta = fit$family$getTheta(TRUE))),
       coefficients = list(estimate = I(tests$p.coeff), std_error = I(tests$p.table[, 2]), p_value = I(tests$p.pv)),
       smooths = list(edf = I(tests$edf), reference_df = I(tests$s.table[, 2]), p_value = I(tests$s.pv)),
       ends = list(effect = first$fit[1:2, label], std_error = first$se.fit[1:2, label]),
       predicted = list(mean = c(means$fit), std_error = c(means$se.fit)))
}
cases <- list(
  case("level ~ s(a) + s(b) + s(z) + g", "gaussian", "identity"),
  case("level ~ s(a, k=15) + te(b, z)", "gaussian", "identity", "gcv"),
  case("share ~ s(a, by=g, k=6) + g + b", "binomial", "logit"),
  case("share ~ s(a) + s(b)", "binomial", "cloglog", "gcv"),
  case("share ~ s(a) + s(z)", "quasibinomial", "probit"),
  case("count ~ s(a) + s(b, by=z) + offset(log(b))", "poisson", "log"),
  case("count ~ s(a) + g - 1", "quasipoisson", "sqrt", "gcv"),
  case("count ~ s(a) + s(z) + b", "negative_binomial", "log"),
  case("time ~ s(a) + s(b)", "gamma", "inverse"),
  case("time ~ s(a) + te(b, z, k=4)", "inverse_gaussian", "log")
)

# One real curve and three smooths of pure noise.
state <- 2
noise <- replicate(60, {
  x <- as.data.frame(matrix(uniform(5 * 150), 150))
  x$y <- sin(6 * x$V1) + qnorm(x$V5) / 2
  fit <- gam(y ~ s(V1, bs = "cr") + s(V2, bs = "cr") + s(V3, bs = "cr") + s(V4, bs = "cr"), data = x, method = "REML")
  summary(fit)$s.pv[-1]
})
lines <- c(vapply(cases, jsonlite::toJSON, "", auto_unbox = TRUE, digits = I(7)))
cat('{"cases": [\n', paste(lines, collapse = ",\n"), '\n], "noise_p_values": ', jsonlite::toJSON(round(c(noise), 3)), "}\n",
    sep = "", file = "tests/reference/additive.json")
