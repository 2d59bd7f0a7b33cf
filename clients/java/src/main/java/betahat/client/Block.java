package betahat.client;

/**
 * A column with several numbers in each row, such as a spectrum.
 *
 * @param rows equally long; a null row is missing
 * @param axis where each position lies, such as its wavelength; it may be empty
 */
public record Block(double[][] rows, double[] axis) {}
