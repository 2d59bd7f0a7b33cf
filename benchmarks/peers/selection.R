# Times one in-memory fit. Prints the seconds, then for each model its fraction or size, and its RSS.
arguments <- commandArgs(trailingOnly = TRUE)
rows <- as.integer(arguments[3])
data <- matrix(readBin(arguments[2], "double", file.size(arguments[2]) / 8), rows, byrow = TRUE)
x <- data[, -1]
y <- data[, 1]
invisible(loadNamespace(arguments[1]))

fit <- switch(arguments[1],
  lars = function() lars::lars(x, y, use.Gram = FALSE),
  leaps = function() leaps::regsubsets(x, y, nvmax = ncol(x), really.big = TRUE)
)
times <- c()
while (length(times) < 3 && sum(times) < 3) times <- c(times, system.time(found <- fit())[["elapsed"]])

if (arguments[1] == "lars") {
  norms <- drop(abs(found$beta) %*% found$normx)
  models <- rbind(norms / max(norms), found$RSS)
} else {
  models <- rbind(0:ncol(x), drop(found$ress))
}
cat(sprintf("%.17g", c(median(times), models)), "\n")
