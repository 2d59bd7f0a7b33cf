# Times lme4 with its default settings, and prints the seconds and the log likelihood, a line for each.
arguments <- commandArgs(trailingOnly = TRUE)
formula <- as.formula(arguments[2]); family <- arguments[3]
rows <- as.data.frame(matrix(readBin(arguments[1], "double", file.size(arguments[1]) / 8), ncol = 5))
names(rows) <- c("y", "x", "z", "g", "h")
rows <- transform(rows, g = factor(g), h = factor(h))
suppressMessages(library(lme4))
invisible(lmer(Reaction ~ Days + (Days | Subject), sleepstudy))  # loads its code

seconds <- system.time(fit <- if (family == "gaussian") lmer(formula, rows) else glmer(formula, rows, family))
for (line in list(seconds[["elapsed"]], logLik(fit))) cat(sprintf("%.17g", line), "\n")
