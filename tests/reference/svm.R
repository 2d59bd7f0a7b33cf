# Writes svm.json, what e1071 makes of trial.csv. Run it in this folder: Rscript svm.R
suppressMessages({library(e1071); library(jsonlite)})

d <- read.csv("trial.csv", stringsAsFactors = TRUE)
case <- function(formula, params, ...) {
  fit <- svm(as.formula(formula), d, tolerance = 1e-9, ...)
  found <- predict(fit, d, decision.values = TRUE)
  result <- list(formula = formula, params = params, n_support = fit$tot.nSV)
  if (!is.factor(found)) return(c(result, list(mean = unname(found[1:8]))))
  decision <- attr(found, "decision.values")
  if (ncol(decision) == 1) result$decision <- unname(decision[1:8, 1]) * if (colnames(decision) == "yes/no") 1 else -1
  c(result, list(label = paste(found, collapse = " ")))
}
cases <- list(
  case("ill ~ age + dose + site", list(cost = 3), cost = 3),
  case("ill ~ age + dose + cost + share", list(kernel = "linear", class_weights = list(yes = 1.3)),
       kernel = "linear", class.weights = c(no = 1, yes = 1.3)),
  case("ill ~ site + age + sbp", list(kernel = "polynomial", coef0 = 1), kernel = "polynomial", coef0 = 1),
  case("stage ~ age + dose + sbp", list(cost = 10, gamma = 0.7), cost = 10, gamma = 0.7),
  case("stage ~ age + dose + sbp", list(kernel = "linear"), kernel = "linear"),
  case("sbp ~ age + dose + site", list(epsilon = 0.3), epsilon = 0.3),
  case("sbp ~ age + dose", list(kernel = "linear", cost = 0.5), kernel = "linear", cost = 0.5),
  case("sbp ~ age + dose", list(scale = FALSE, gamma = 0.02, cost = 20, epsilon = 2),
       scale = FALSE, gamma = 0.02, cost = 20, epsilon = 2)
)
writeLines(toJSON(cases, auto_unbox = TRUE, digits = 8, pretty = TRUE), "svm.json")
