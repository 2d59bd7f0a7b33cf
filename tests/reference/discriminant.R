# Prints the results that tests/test_discriminant.py holds as FROM_R. Run it from the repository's root.
trial <- read.csv("tests/reference/trial.csv")
new <- trial[1:3, ]
formula <- stage ~ age + dose + site + sbp
priors <- c(0.5, 0.2, 0.3)
linear <- predict(MASS::lda(formula, trial, prior = priors), new)
quadratic <- predict(MASS::qda(formula, trial, prior = priors), new)

# Without a penalty, optimal scoring is LDA on the basis, with the divisor n.
trial$smooth <- mgcv::smoothCon(mgcv::s(age, k = 5, bs = "cr"), trial, absorb.cons = TRUE)[[1]]$X
trial$natural <- splines::ns(trial$dose, 3)
flexible <- predict(MASS::lda(stage ~ smooth + natural + poly(sbp, 2), trial, method = "mle"), trial[1:3, ])

results <- list(lda = linear$posterior, scores = linear$x, qda = quadratic$posterior, fda = flexible$posterior)
cat(jsonlite::toJSON(lapply(results, unname), digits = I(12)), "\n")
