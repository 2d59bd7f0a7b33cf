# Writes trial.csv, a simulated trial, and r.json, what R makes of it. Run it in this folder: Rscript generate.R
suppressMessages({library(MASS); library(nnet); library(sandwich); library(splines); library(jsonlite)})

set.seed(7)
n <- 90
d <- data.frame(
  age = round(rnorm(n, 55, 11)), dose = round(runif(n, 1, 9), 1), days = sample(20:90, n, TRUE),
  site = sample(c("east", "north", "west"), n, TRUE), sex = sample(c("f", "m"), n, TRUE),
  grade = sample(c(2, 5, 10), n, TRUE), w = sample(1:4, n, TRUE), trials = sample(5:30, n, TRUE)
)
signal <- with(d, 0.015 * (age - 55) + 0.07 * (dose - 5) + 0.25 * (site == "west"))
d$sbp <- round(130 + 20 * signal + rnorm(n, 0, 3 + d$dose), 1)
d$cost <- round(rgamma(n, 9, 9 / (4 * exp(signal))), 3)
d$visits <- rnbinom(n, mu = 6 * exp(signal), size = 4)
d$ill <- ifelse(runif(n) < plogis(2 * signal - 0.7), "yes", "no")
d$share <- rbinom(n, d$trials, 0.3 * exp(0.6 * signal)) / d$trials
d$stage <- as.character(cut(2 * signal + rlogis(n), c(-Inf, -0.5, 0.8, Inf), c("I", "II", "III")))
write.csv(data.frame(lapply(d, function(x) if (is.numeric(x)) sprintf("%.15g", x) else x)), "trial.csv",
          row.names = FALSE, quote = FALSE)
new <- d[1:4, ]
tight <- glm.control(1e-14, 500)

cases <- list()
add <- function(formula, estimator = "ols", params = NULL, weights = NULL, family = NULL) {
  f <- as.formula(sub("^ill", "I(ill == 'yes')", formula))
  d$prior <- if (is.null(weights)) rep(1, n) else d[[weights]]
  negative_binomial <- identical(params$family, "negative_binomial")
  fit <- if (estimator == "ols") lm(f, d, weights = prior)
    else if (negative_binomial) glm.nb(f, d, weights = prior, control = glm.control(1e-12, 200))
    else glm(f, family, d, weights = prior, control = tight)
  robust <- identical(params$covariance, "hc3")
  covariance <- if (robust) vcovHC(fit, "HC3") else vcov(fit)
  s <- summary(fit)
  stats <- list(df_residual = fit$df.residual, aic = AIC(fit))
  stats <- c(stats, if (estimator == "ols") list(sigma = s$sigma, r_squared = s$r.squared, bic = BIC(fit),
                                                  adj_r_squared = s$adj.r.squared)
                    else list(deviance = fit$deviance, null_deviance = fit$null.deviance))
  if (negative_binomial) stats$theta <- fit$theta
  case <- list(formula = formula, estimator = estimator, params = params, weights = weights, stats = stats,
               estimate = unname(coef(fit)), std_error = unname(sqrt(diag(covariance))),
               mean = unname(predict(fit, new, type = "response")))
  if (!robust) {
    case$p_value <- unname(coef(s)[, 4])
    case$mean_error <- unname(predict(fit, new, type = "response", se.fit = TRUE)$se.fit)
    if (estimator == "ols") {
      case$upper <- unname(suppressWarnings(predict(fit, new, interval = "prediction", level = 0.9))[, "upr"])
      if (attr(terms(fit), "intercept")) case$term_f <- head(car::Anova(fit)$`F value`, -1)
    }
  }
  cases[[length(cases) + 1]] <<- case
}

for (right in c("age * site + log(dose)", "site * sex * dose", "site:sex + site", "site/dose", "dose:site - 1",
                "site + sex + age - 1", "(age + dose + sex)^2 - age:dose", "poly(age, 3) + sqrt(dose)",
                "ns(age, 4) + factor(grade)", "ns(dose, 2):sex + sex", "dose + offset(age)"))
  add(paste("sbp ~", right))
add("log(cost) ~ age + site", weights = "w")
add("sbp ~ dose + site", params = list(covariance = "hc3"), weights = "w")

glm_case <- function(formula, name, r_family, link, ...) {
  r_link <- if (link == "inverse_squared") "1/mu^2" else link
  add(formula, "glm", list(family = name, link = link), family = do.call(r_family, list(link = r_link)), ...)
}
for (link in c("identity", "log", "inverse")) glm_case("sbp ~ age + site", "gaussian", gaussian, link, weights = "w")
for (link in c("logit", "probit", "cloglog")) glm_case("ill ~ age + dose + site", "binomial", binomial, link)
for (link in c("log", "identity")) glm_case("share ~ dose + sex", "binomial", binomial, link, weights = "trials")
for (link in c("log", "identity", "sqrt")) glm_case("visits ~ dose + site", "poisson", poisson, link)
for (link in c("inverse", "identity", "log")) glm_case("cost ~ dose + site", "gamma", Gamma, link, weights = "w")
for (link in c("inverse_squared", "inverse", "log")) glm_case("cost ~ sex + dose", "inverse_gaussian", inverse.gaussian, link)
glm_case("share ~ dose + site", "quasibinomial", quasibinomial, "logit", weights = "trials")
glm_case("visits ~ dose + offset(log(days))", "quasipoisson", quasipoisson, "log")
glm_case("visits ~ site + offset(log(days)) - 1", "poisson", poisson, "log", weights = "w")
add("visits ~ dose + site", "glm", list(family = "negative_binomial"), weights = "w")
add("visits ~ dose + site", "glm", list(family = "poisson", covariance = "hc3"), family = poisson)
add("cost ~ dose", "glm", list(family = "gamma", covariance = "hc3"), family = Gamma)

many <- multinom(stage ~ dose + sex, d, weights = w, reltol = 1e-15, Hess = TRUE, trace = FALSE)
multinomial <- list(estimate = c(t(coef(many))), std_error = c(t(summary(many)$standard.errors)), aic = many$AIC,
                    probability = unname(predict(many, new, "probs")))
lines <- sapply(cases, toJSON, auto_unbox = TRUE, digits = I(12), null = "null", na = "null")
writeLines(c(sprintf('{"source": "%s",', R.version.string), '"multinomial":',
             paste0(toJSON(multinomial, auto_unbox = TRUE, digits = I(12)), ","), '"cases": [',
             paste(lines, collapse = ",\n"), "]}"), "r.json")
