# Times glmnet on its own default grid, and prints the seconds, the grid and the objectives, a line for each.
arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]; family <- arguments[2]; folds <- as.integer(arguments[3])
numbers <- function(name) readBin(file.path(folder, name), "double", file.size(file.path(folder, name)) / 8)
y <- numbers("y")
x <- matrix(numbers("x"), length(y))
suppressMessages(library(glmnet))
invisible(glmnet(x[1:100, 1:5], y[1:100], family = family))  # loads its code

fit <- NULL
run <- function() {
  fit <<- if (folds) cv.glmnet(x, y, family = family, foldid = seq_along(y) %% folds + 1)$glmnet.fit
          else glmnet(x, y, family = family)
}
seconds <- median(replicate(if (folds) 1 else 3, system.time(run())[["elapsed"]]))
eta <- predict(fit, x)
loss <- colMeans(if (family == "gaussian") (y - eta)^2 / 2 else log1p(exp(eta)) - y * eta)
spread <- sqrt(colMeans(scale(x, scale = FALSE)^2))
objective <- loss + fit$lambda * colSums(abs(as.matrix(fit$beta)) * spread)
for (line in list(seconds, fit$lambda, objective)) cat(sprintf("%.17g", line), "\n")
