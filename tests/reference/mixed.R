# Writes mixed.json: simulated rows, and lme4's fits to them. Run it from this folder.
suppressMessages(library(lme4))
set.seed(4)
n <- 140
patient <- sample(20, n, TRUE); rater <- sample(6, n, TRUE); eye <- sample(2, n, TRUE)
week <- round(runif(n, 0, 4), 1); treated <- patient %% 2; trials <- sample(9, n, TRUE); days <- sample(5, n, TRUE)
eta <- 0.3 * week - 0.5 * treated + rnorm(20)[patient] + 0.4 * rnorm(20)[patient] * (week - 2) + 0.6 * rnorm(6)[rater] +
  0.7 * rnorm(40)[2 * patient + eye - 2]
rows <- data.frame(patient = paste0("MRN-", patient), rater, eye, week, treated, trials, days,
                   score = round(eta + rnorm(n), 2), ill = rbinom(n, 1, plogis(eta)),
                   share = rbinom(n, trials, plogis(eta)) / trials, count = rpois(n, days * exp(eta / 2)))

fit <- function(formula, family = "gaussian", method = "ml", weights = NULL) {
  w <- if (is.null(weights)) rep(1, n) else rows[[weights]]
  tight <- list(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-9))
  model <- if (family == "gaussian") {
    lmer(as.formula(formula), rows, weights = w, REML = method == "reml", control = do.call(lmerControl, tight))
  } else {
    glmer(as.formula(formula), rows, family, weights = w, control = do.call(glmerControl, c(tight, tolPwrss = 1e-13)))
  }
  parts <- subset(as.data.frame(VarCorr(model)), grp != "Residual")
  list(formula = formula, params = list(family = family, method = method), weights = weights,
       stats = list(log_likelihood = c(logLik(model)), aic = AIC(model), bic = BIC(model)),
       estimate = unname(fixef(model)), std_error = unname(sqrt(diag(vcov(model)))),
       std_dev = I(sort(parts$sdcor[is.na(parts$var2)])), correlation = I(parts$sdcor[!is.na(parts$var2)]),
       mean = unname(fitted(model))[1:5])
}
fits <- list(
  fit("score ~ week + treated + (1 + week | patient)", method = "reml"),
  fit("score ~ week + offset(days) + (1 | patient) + (1 | rater)", weights = "trials"),
  fit("score ~ week * treated + (1 | patient/eye)", method = "reml", weights = "trials"),
  fit("score ~ 0 + week + treated + (1 | patient) + (0 + week | patient)", method = "reml"),
  fit("ill ~ week + (1 | patient)", "binomial"),
  fit("share ~ week + treated + (1 + week | patient) + (1 | rater)", "binomial", weights = "trials"),
  fit("count ~ week + offset(log(days)) + (1 | patient/eye)", "poisson")
)
jsonlite::write_json(list(rows = as.list(rows), fits = fits), "mixed.json", digits = I(12), auto_unbox = TRUE, null = "null")
