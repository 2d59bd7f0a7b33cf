# Times smooth.spline with GCV, and prints the seconds and the criterion. By default it keeps only a few hundred knots.
folder <- commandArgs(trailingOnly = TRUE)[1]
numbers <- function(name) readBin(file.path(folder, name), "double", file.size(file.path(folder, name)) / 8)
x <- numbers("x"); y <- numbers("y")
invisible(smooth.spline(x[1:100], y[1:100]))  # loads its code

fit <- NULL
seconds <- median(replicate(3, system.time(fit <<- smooth.spline(x, y))[["elapsed"]]))
gcv <- mean((y - predict(fit, x)$y)^2) / (1 - fit$df / length(y))^2
cat(sprintf("%.17g\n", c(seconds, gcv)), sep = "")
